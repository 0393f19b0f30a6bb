"""A pretrained backbone's image and text encoders in torch, loaded with transformers."""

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
from curbside.models.cells import cell_block_index, cell_weights
from curbside.models.siglip_profile import ReducedInput
from curbside.parallel import chunked


class ImageEncoder(nn.Module):
    """Maps normalised [batch, 3, side, side] pixels to unit-length [batch, feature] embeddings.

    With a `grid`, each row continues with the embeddings of `grid` × `grid` cells, all padded to one width. `resized`
    says that the input size may differ from the pretraining size. `options` are passed to `from_pretrained`.
    """

    def __init__(self, folder: Path, resized: bool, grid: int, reduced: ReducedInput | None, **options: Any) -> None:
        super().__init__()
        pretrained = _load_float32_model(folder, **options)
        if pretrained.config.model_type == "vit":
            pretrained.pooler = None  # A classifier's checkpoint has no weights for it.
        if hasattr(pretrained, "text_model"):
            del pretrained.text_model
        if reduced:
            embeddings, padding = pretrained.vision_model.embeddings, [reduced.margin] * 4
            embeddings.register_forward_pre_hook(lambda _, inputs: functional.pad(inputs[0], padding, "replicate"))
            embeddings.register_forward_hook(lambda _, __, tokens: tokens[:, reduced.kept_positions])
        self.pretrained, self.grid = pretrained, grid
        can_interpolate = "interpolate_pos_encoding" in inspect.signature(self._embed).parameters
        self._embed_options = {"interpolate_pos_encoding": True} if resized and can_interpolate else {}

    def blocks(self) -> list[nn.Module]:
        """Return the repeated blocks of the CNN or ViT, in order."""
        blocks = _find_blocks(self.pretrained)
        if not blocks:
            raise ModelError("This backbone's blocks can't be told apart. Use --unfreeze all and --no-regions.")
        return blocks

    def forward(self, pixels: Tensor) -> Tensor:
        if not self.grid:
            return self._image_embeddings(pixels)
        blocks, captured = self.blocks(), []
        with blocks[cell_block_index(len(blocks))].register_forward_hook(lambda _, __, output: captured.append(output)):
            pooled = self._image_embeddings(pixels)
        cells = self._cell_embeddings(captured[0][0] if isinstance(captured[0], tuple) else captured[0])
        width = max(int(pooled.shape[-1]), int(cells.shape[-1]))
        padded = [functional.pad(vectors, (0, width - int(vectors.shape[-1]))) for vectors in (pooled[:, None], cells)]
        return torch.cat(padded, 1).flatten(1)

    @property
    def _embed(self) -> Any:
        return getattr(self.pretrained, "get_image_features", self.pretrained)

    def _image_embeddings(self, pixels: Tensor) -> Tensor:
        """Return the pooled output at unit length, or the class token for a ViT that has no pooler."""
        output = self._embed(pixel_values=pixels, **self._embed_options)
        pooled = output.last_hidden_state[:, 0] if output.pooler_output is None else output.pooler_output
        return functional.normalize(pooled.flatten(1))

    def _cell_embeddings(self, hidden: Tensor) -> Tensor:
        """Pool a block's output, which is tokens or a feature map in either layout, to [batch, cell, feature]."""
        if hidden.ndim == 4:
            is_channels_last = hidden.shape[1] == hidden.shape[2]
            hidden = (hidden if is_channels_last else hidden.permute(0, 2, 3, 1)).flatten(1, 2)
        side = math.isqrt(int(hidden.shape[1]))
        patches = functional.normalize(hidden[:, -(side**2) :], dim=2)
        return torch.from_numpy(cell_weights(side, self.grid)).to(hidden.device) @ patches


def load_text_encoder(folder: Path) -> Callable[[list[str]], np.ndarray]:
    """Return a thread-safe function from texts to unit-length [text, feature] embeddings."""
    pretrained, tokenizer = _load_float32_model(folder), load_pretrained(transformers.AutoTokenizer, folder)
    length = pretrained.config.text_config.max_position_embeddings
    tokenizer_lock = threading.Lock()

    @torch.inference_mode()
    def embed(texts: list[str]) -> np.ndarray:
        embeddings = []
        # SigLIP was trained on text that was padded to full length, with no attention mask.
        for batch in chunked(texts, 32):
            with tokenizer_lock:
                tokens = tokenizer(batch, padding="max_length", max_length=length, truncation=True, return_tensors="pt")
            embeddings.append(pretrained.get_text_features(input_ids=tokens["input_ids"]).pooler_output)
        return functional.normalize(torch.cat(embeddings)).numpy()

    return embed


def load_pretrained(loader: Any, folder: Path, **options: Any) -> Any:
    """Call a transformers class's `from_pretrained` quietly and offline, without running any code in the folder."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return loader.from_pretrained(folder, local_files_only=True, trust_remote_code=False, **options)
    except (OSError, ValueError, ImportError) as error:
        raise ModelError(f"The model in {folder} can't be loaded: {str(error).strip().splitlines()[0]}") from error


def _load_float32_model(folder: Path, **options: Any) -> Any:
    return load_pretrained(transformers.AutoModel, folder, dtype=torch.float32, use_safetensors=True, **options)


def _find_blocks(module: nn.Module) -> list[nn.Module]:
    """Return the outermost submodules that are items of a list or sequence and whose class is named like a block."""
    blocks = []
    is_container = isinstance(module, nn.ModuleList | nn.Sequential)
    for child in module.children():
        is_block = is_container and type(child).__name__.endswith(("Block", "Layer", "Bottleneck", "Residual"))
        blocks += [child] if is_block else _find_blocks(child)
    return blocks
