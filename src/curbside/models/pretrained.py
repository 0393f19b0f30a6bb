"""The parts of using a pretrained backbone that need torch and transformers."""

import inspect
import math
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from curbside.errors import ModelError
from curbside.models.cells import cell_block, cell_weights
from curbside.models.profile import Lean
from curbside.parallel import chunked


class ImageFeatures(nn.Module):
    """From normalised pixels to unit-length features. With `grid`, those of each cell of the picture follow them."""

    def __init__(self, folder: Path, resized: bool, grid: int, lean: Lean | None, **options: Any) -> None:
        super().__init__()
        pretrained = load_pretrained(
            transformers.AutoModel, folder, dtype=torch.float32, use_safetensors=True, **options
        )
        if pretrained.config.model_type == "vit":
            pretrained.pooler = None
        if hasattr(pretrained, "text_model"):
            del pretrained.text_model
        if lean:
            embeddings = pretrained.vision_model.embeddings
            embeddings.register_forward_pre_hook(
                lambda _, given: functional.pad(given[0], [lean.margin] * 4, "replicate")
            )
            embeddings.register_forward_hook(lambda _, __, tokens: tokens[:, lean.places])
        self.pretrained, self.grid = pretrained, grid
        stretchable = "interpolate_pos_encoding" in inspect.signature(self._embed).parameters
        self._options = {"interpolate_pos_encoding": True} if resized and stretchable else {}

    @property
    def _embed(self) -> Any:
        return getattr(self.pretrained, "get_image_features", self.pretrained)

    def blocks(self) -> list[nn.Module]:
        """The repeated units of a CNN or ViT, in order."""

        def inside(module: nn.Module) -> list[nn.Module]:
            found = []
            for child in module.children():
                repeated = isinstance(module, nn.ModuleList | nn.Sequential)
                named = type(child).__name__.endswith(("Block", "Layer", "Bottleneck", "Residual"))
                found += [child] if repeated and named else inside(child)
            return found

        if not (blocks := inside(self.pretrained)):
            raise ModelError("This backbone's blocks can't be told apart. Use --unfreeze all and --no-regions.")
        return blocks

    def forward(self, pixels: Tensor) -> Tensor:
        middle: list[Any] = []
        if self.grid:
            blocks = self.blocks()
            hook = blocks[cell_block(len(blocks))].register_forward_hook(lambda _, __, output: middle.append(output))
        features = self._embed(pixel_values=pixels, **self._options)
        # Without its pooler, which a classifier's checkpoint lacks, a ViT's summary is its class token.
        pooled = features.last_hidden_state[:, 0] if features.pooler_output is None else features.pooler_output
        pooled = functional.normalize(pooled.flatten(1))
        if not self.grid:
            return pooled
        hook.remove()
        cells = self._cells(middle[0][0] if isinstance(middle[0], tuple) else middle[0])
        width = max(int(pooled.shape[-1]), int(cells.shape[-1]))
        padded = [functional.pad(part, (0, width - int(part.shape[-1]))) for part in (pooled[:, None], cells)]
        return torch.cat(padded, 1).flatten(1)

    def _cells(self, hidden: Tensor) -> Tensor:
        if hidden.ndim == 4:
            hidden = (hidden if hidden.shape[1] == hidden.shape[2] else hidden.permute(0, 2, 3, 1)).flatten(1, 2)
        side = math.isqrt(int(hidden.shape[1]))
        patches = functional.normalize(hidden[:, -(side**2) :], dim=2)
        return torch.from_numpy(cell_weights(side, self.grid)).to(hidden.device) @ patches


def text_reader(folder: Path) -> Callable[[list[str]], np.ndarray]:
    pretrained = load_pretrained(transformers.AutoModel, folder, dtype=torch.float32, use_safetensors=True)
    tokenizer = load_pretrained(transformers.AutoTokenizer, folder)
    length = pretrained.config.text_config.max_position_embeddings
    turn = threading.Lock()  # a tokenizer can't be shared

    @torch.inference_mode()
    def read(texts: list[str]) -> np.ndarray:
        features = []
        # SigLIP learned from text that was padded to full length, with no attention mask.
        for some in chunked(texts, 32):
            with turn:
                tokens = tokenizer(some, padding="max_length", max_length=length, truncation=True, return_tensors="pt")
            features.append(pretrained.get_text_features(input_ids=tokens["input_ids"]).pooler_output)
        return functional.normalize(torch.cat(features)).numpy()

    return read


def load_pretrained(loader: Any, folder: Path, **options: Any) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return loader.from_pretrained(folder, local_files_only=True, trust_remote_code=False, **options)
    except (OSError, ValueError, ImportError) as error:
        raise ModelError(f"The model in {folder} can't be loaded: {str(error).strip().splitlines()[0]}") from error
