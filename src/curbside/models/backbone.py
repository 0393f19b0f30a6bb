"""A pretrained Hugging Face network: its image encoder as a cached ONNX graph, and its text encoder."""

import pickle
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from curbside.models.backbone_families import (
    BackboneFamily,
    ImageEncoderSpec,
    TextEncoder,
    find_family,
)
from curbside.models.checkpoint import Checkpoint
from curbside.models.device_choice import choose_inference_device
from curbside.models.hub import download_model
from curbside.models.runtime import Network
from curbside.progress import SILENT, Progress
from curbside.settings import Settings
from curbside.storage import atomic_write, cache_key


@dataclass(frozen=True)
class Backbone:
    """Turns photos and texts into embeddings with a pretrained network.

    Creating one costs nothing: the checkpoint is downloaded, and each encoder is built, when it is first needed. How
    the encoders are built depends on the checkpoint's family (see `backbone_families`). The image encoder's graph and
    the text embeddings are stored in `cache`, so a second run on a CPU doesn't import torch.
    """

    name: str  # A repository on the Hugging Face hub, or a folder.
    cache: Path
    progress: Progress
    image_size: int | None = None
    grayscale: bool = False
    equalise: str = "off"
    device: str = "auto"  # The device of the image encoder. The text encoder embeds only a few prompts, on the CPU.
    grid: int = 0  # If set, the embeddings of `grid` × `grid` cells follow that of the whole image.
    reduced: bool = False  # Whether to use the faster form with a smaller input, if the checkpoint has one.

    @classmethod
    def from_settings(cls, settings: Settings, cache: Path, progress: Progress) -> "Backbone":
        """Return the backbone that the settings ask for. `cache` is the workspace's cache folder."""
        preprocessing = settings.image_sizes()[0], settings.grayscale, settings.equalise
        return cls(settings.backbone_name, cache / "backbones", progress, *preprocessing, settings.device)

    @cached_property
    def checkpoint(self) -> Checkpoint:
        """The pretrained model's files, which are downloaded if they aren't on disk."""
        return Checkpoint(self.name, download_model(self.name, "--backbone", self.progress))

    @cached_property
    def family(self) -> BackboneFamily:
        """The family that builds this checkpoint's encoders."""
        return find_family(self.checkpoint)

    @cached_property
    def spec(self) -> ImageEncoderSpec:
        """Everything that determines what the image encoder computes."""
        use_reduced_input = self.reduced and not (self.image_size or self.grid)
        reduced = self.family.reduced_input(self.checkpoint) if use_reduced_input else None
        return ImageEncoderSpec(self.checkpoint, self.image_size, self.grayscale, self.equalise, self.grid, reduced)

    @cached_property
    def network(self) -> Network:
        """The image encoder, from uint8 frames to unit-length embeddings. Its graph is built if it isn't cached."""
        file = self._graph_file()
        if not file.exists():
            self.progress.note(f"Preparing {self.name} for this workspace.")
            self.family.write_image_graph(self.spec, file)
        return Network(file, file.stem, self.spec.side, batch=1, device=choose_inference_device(self.device))

    def prepare_in_subprocess(self) -> None:
        """Build the image encoder's graph in a subprocess, since building it here would block every other thread.

        A failure is ignored, because `network` then builds the graph again and raises the error.
        """
        if not self._graph_file().exists():
            self.progress.note(f"Preparing {self.name} for this workspace.")
            program = "import pickle, sys; pickle.load(sys.stdin.buffer).network"
            backbone = pickle.dumps(replace(self, progress=SILENT, device="cpu"))
            subprocess.run([sys.executable, "-P", "-c", program], input=backbone, capture_output=True)

    def embed_texts(self, texts: list[str]) -> np.ndarray | None:
        """Return unit-length [text, feature] embeddings, cached on disk, or None if there is no text encoder."""
        if not self.checkpoint.has_text_encoder:
            return None
        file = self.cache / f"{cache_key(self.checkpoint.id, texts)}.npy"
        if not file.exists():
            embeddings = self._text_encoder(texts)
            with atomic_write(file) as draft, draft.open("wb") as stream:
                np.save(stream, embeddings)
        return np.asarray(np.load(file))

    def text_encoder(self) -> TextEncoder | None:
        """Return the loaded text encoder, which stores nothing on disk, or None if the checkpoint has none."""
        return self._text_encoder if self.checkpoint.has_text_encoder else None

    @cached_property
    def _text_encoder(self) -> TextEncoder:
        """The text encoder, which takes seconds to load and stays in memory for as long as this object does."""
        encode = self.family.load_text_encoder(self.checkpoint)
        return lambda texts: encode([text.lower() for text in texts])  # SigLIP was trained on lower-case text.

    def _graph_file(self) -> Path:
        preprocessing = self.spec.side, self.image_size, self.grayscale, self.equalise
        key = cache_key(self.checkpoint.id, preprocessing, self.grid, *self.family.graph_key(self.spec))
        return self.cache / f"{key}.onnx"
