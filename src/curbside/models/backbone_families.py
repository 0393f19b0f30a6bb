"""The registry of backbone families. A family recognises a kind of checkpoint and builds its two encoders.

Any image model that transformers or timm can load works through the base class. To run a kind of checkpoint in
another way, subclass `BackboneFamily` and put an instance in `FAMILIES`. Import heavy libraries inside the methods,
because this module is loaded even when every graph is already cached.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors import SafetensorError, safe_open

from curbside.errors import ModelError
from curbside.models.checkpoint import WEIGHTS_FILE, Checkpoint
from curbside.models.siglip_profile import ReducedInput, load_profile
from curbside.storage import atomic_write

if TYPE_CHECKING:
    from curbside.images.preprocess import PreprocessedNetwork, Preprocessor
    from curbside.models.pretrained import ImageEncoder

TextEncoder = Callable[[list[str]], np.ndarray]  # It returns unit-length [text, feature] embeddings.

TRANSFORMERS_LOCK = threading.Lock()  # Transformers changes global state while it loads a model.


@dataclass(frozen=True)
class ImageEncoderSpec:
    """A checkpoint's image encoder with its preprocessing. The fields are those of `Backbone`."""

    checkpoint: Checkpoint
    image_size: int | None
    grayscale: bool
    equalise: str
    grid: int
    reduced: ReducedInput | None

    @property
    def side(self) -> int:
        """The side of the square input, in pixels."""
        return self.reduced.side if self.reduced else self.image_size or self.checkpoint.side

    @property
    def has_native_preprocessing(self) -> bool:
        """Whether images are preprocessed as they were in the checkpoint's pretraining."""
        return self.image_size in (None, self.checkpoint.side) and not self.grayscale and self.equalise == "off"

    def torch_encoder(self) -> "ImageEncoder":
        """Load the encoder in torch. It takes normalised pixels."""
        from curbside.models.pretrained import ImageEncoder

        # timm builds some networks for one input size, which has to be given when they are loaded.
        has_fixed_size = self.checkpoint.preprocessing.get("fixed_input_size")
        options = {"model_args": {"img_size": self.side}} if has_fixed_size else {}
        return ImageEncoder(self.checkpoint.folder, self.image_size is not None, self.grid, self.reduced, **options)

    def preprocessor(self) -> "Preprocessor":
        """Return the torch module that normalises pixels for the encoder."""
        from curbside.images.preprocess import Preprocessor

        return Preprocessor(self.side, self.checkpoint.mean_and_std, self.grayscale, self.equalise)

    def torch_module(self) -> "PreprocessedNetwork":
        """Load the preprocessor and the encoder as one torch module, which takes uint8 frames."""
        from curbside.images.preprocess import PreprocessedNetwork

        return PreprocessedNetwork(self.torch_encoder(), self.preprocessor(), self.side)


class BackboneFamily:
    """The interface of a family, and its implementation for any model that transformers or timm can load."""

    def recognises(self, checkpoint: Checkpoint) -> bool:
        """Return whether this family can build the checkpoint's encoders."""
        return True

    def reduced_input(self, checkpoint: Checkpoint) -> ReducedInput | None:
        """Return the checkpoint's faster form with a smaller input, if it has one."""
        return None

    def graph_key(self, spec: ImageEncoderSpec) -> tuple[object, ...]:
        """Return what the graph depends on besides the checkpoint, the preprocessing and the grid, for a cache key."""
        is_quantised = False
        return is_quantised, spec.reduced

    def write_image_graph(self, spec: ImageEncoderSpec, file: Path) -> None:
        """Write an ONNX graph from one uint8 [1, side, side, 3] frame to the output of `pretrained.ImageEncoder`."""
        with TRANSFORMERS_LOCK:
            from curbside.models.torch_export import export_onnx

            export_onnx(spec.torch_module(), spec.side, 1, file)

    def load_text_encoder(self, checkpoint: Checkpoint) -> TextEncoder:
        """Load the text encoder of a checkpoint that has one. Several threads may call the result."""
        with TRANSFORMERS_LOCK:
            from curbside.models.pretrained import load_text_encoder

            return load_text_encoder(checkpoint.folder)


class SiglipFamily(BackboneFamily):
    """SigLIP and SigLIP 2, whose encoders are built as int8 graphs without torch (see `siglip`)."""

    def recognises(self, checkpoint: Checkpoint) -> bool:
        weights_file = checkpoint.folder / WEIGHTS_FILE
        files = [weights_file, checkpoint.folder / "tokenizer.json", checkpoint.folder / "tokenizer_config.json"]
        if checkpoint.config.get("model_type") != "siglip" or not all(file.is_file() for file in files):
            return False
        try:
            with safe_open(weights_file, "numpy") as weights:
                dtypes = {name: weights.get_slice(name).get_dtype() for name in weights.offset_keys()}
        except SafetensorError as error:
            raise ModelError(f"{weights_file} is damaged or cut short. Copy or download it again.") from error
        tower_configs = [checkpoint.config.get(name, {}) for name in ("vision_config", "text_config")]
        return (
            {"vision_model.head.probe", "text_model.head.weight"} <= dtypes.keys()
            and "BF16" not in dtypes.values()  # NumPy has no bfloat16.
            and all("tanh" in config.get("hidden_act", "tanh") for config in tower_configs)
            and isinstance(checkpoint.pad_token, str)
        )

    def reduced_input(self, checkpoint: Checkpoint) -> ReducedInput | None:
        return load_profile(checkpoint.folder).reduced

    def graph_key(self, spec: ImageEncoderSpec) -> tuple[object, ...]:
        statistics = load_profile(spec.checkpoint.folder).channel_statistics
        is_quantised = spec.has_native_preprocessing
        return is_quantised, spec.reduced, *(statistics[layer].tobytes() for layer in sorted(statistics))

    def write_image_graph(self, spec: ImageEncoderSpec, file: Path) -> None:
        if not spec.has_native_preprocessing:  # Other preprocessing exists only in torch, so it has to be traced.
            super().write_image_graph(spec, file)
            return
        from curbside.models.siglip import build_image_graph

        graph = build_image_graph(spec.checkpoint, spec.grid, spec.reduced)
        with atomic_write(file) as draft:
            draft.write_bytes(graph.SerializeToString())

    def load_text_encoder(self, checkpoint: Checkpoint) -> TextEncoder:
        from curbside.models.siglip import load_text_encoder

        return load_text_encoder(checkpoint)


# The order matters: the last family recognises every checkpoint.
FAMILIES = (SiglipFamily(), BackboneFamily())


def find_family(checkpoint: Checkpoint) -> BackboneFamily:
    """Return the first family in `FAMILIES` that recognises the checkpoint."""
    return next(family for family in FAMILIES if family.recognises(checkpoint))
