"""The parts of using a pretrained backbone that need torch and transformers."""

import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from curbside.errors import ModelError
from curbside.models.graph import write_graph
from curbside.shards import sliced


class _ImageFeatures(nn.Module):
    def __init__(self, pretrained: Any, preprocessing: Mapping[str, Any]) -> None:
        super().__init__()
        self.pretrained = pretrained
        self.mean, self.spread = (
            255 * torch.tensor(preprocessing[name]).view(3, 1, 1) for name in ("image_mean", "image_std")
        )

    def forward(self, frames: Tensor) -> Tensor:
        embed = getattr(self.pretrained, "get_image_features", self.pretrained)
        features = embed(pixel_values=(frames.permute(0, 3, 1, 2).float() - self.mean) / self.spread)
        # Without its pooler, which a classifier's checkpoint lacks, a ViT's summary is its class token.
        pooled = features.last_hidden_state[:, 0] if features.pooler_output is None else features.pooler_output
        return nn.functional.normalize(pooled.flatten(1))


def write_image_graph(folder: Path, preprocessing: Mapping[str, Any], side: int, file: Path) -> None:
    pretrained = load_pretrained(transformers.AutoModel, folder, dtype=torch.float32, use_safetensors=True)
    if pretrained.config.model_type == "vit":
        pretrained.pooler = None
    if hasattr(pretrained, "text_model"):
        del pretrained.text_model
    write_graph(_ImageFeatures(pretrained, preprocessing), side, 1, file)


def text_reader(folder: Path) -> Callable[[list[str]], np.ndarray]:
    pretrained = load_pretrained(transformers.AutoModel, folder, dtype=torch.float32, use_safetensors=True)
    tokenizer = load_pretrained(transformers.AutoTokenizer, folder)
    length = pretrained.config.text_config.max_position_embeddings
    turn = threading.Lock()  # a tokenizer can't be shared

    @torch.inference_mode()
    def read(texts: list[str]) -> np.ndarray:
        features = []
        # SigLIP learned from lower-case text that was padded to full length, with no attention mask.
        for some in sliced([text.lower() for text in texts], 32):
            with turn:
                tokens = tokenizer(some, padding="max_length", max_length=length, truncation=True, return_tensors="pt")
            features.append(pretrained.get_text_features(input_ids=tokens["input_ids"]).pooler_output)
        return nn.functional.normalize(torch.cat(features)).numpy()

    return read


def load_pretrained(loader: Any, folder: Path, **options: Any) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return loader.from_pretrained(folder, local_files_only=True, trust_remote_code=False, **options)
    except (OSError, ValueError, ImportError) as error:
        raise ModelError(f"The model in {folder} can't be loaded: {str(error).strip().splitlines()[0]}") from error
