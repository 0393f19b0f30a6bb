"""A pretrained Hugging Face network: its image half as ONNX, and its text half for class names."""

import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from curbside.models.checkpoint import Checkpoint
from curbside.models.hub import download_model
from curbside.models.profile import Lean, Profile, profile_of
from curbside.models.runtime import GpuForm, Network, Runner
from curbside.parallel import cluster_address
from curbside.progress import SILENT, Progress
from curbside.settings import Settings
from curbside.storage import atomic_write, cache_key

if TYPE_CHECKING:
    from curbside.images.preprocess import PreprocessedNetwork, Preprocessor
    from curbside.models.pretrained import ImageFeatures

Reader = Callable[[list[str]], np.ndarray]

_LOADING = threading.Lock()  # transformers changes global state as it loads


@dataclass(frozen=True)
class Backbone:
    """SigLIP needs no torch on a CPU. Any other loads it only to fill the cache, so a second run starts at once."""

    name: str  # on the hub, or a folder
    cache: Path
    progress: Progress
    image_size: int | None = None
    grayscale: bool = False
    equalise: str = "off"
    device: str = "auto"
    grid: int = 0  # cells across and down whose features follow the whole picture's
    lean: bool = False  # see a slightly smaller picture, where the backbone has such a form
    _readers: list[Reader] = field(default_factory=list, repr=False, compare=False)

    @classmethod
    def of(cls, settings: Settings, cache: Path, progress: Progress) -> "Backbone":
        side = settings.image_sizes()[0]
        seeing = side, settings.grayscale, settings.equalise
        return cls(settings.backbone_name, cache / "backbones", progress, *seeing, settings.device)

    @property
    def side(self) -> int:
        return self._lean.side if self._lean else self.image_size or self.checkpoint.side

    @cached_property
    def network(self) -> Network:
        if not (file := self._file).exists():
            self.progress.note(f"Preparing {self.name} for this workspace.")
            (self._build if self._is_built else self._trace)(file)
        return Network(file, file.stem, self.side, batch=1, gpu=self._gpu_form())

    def prepare_apart(self) -> None:
        """Convert it in another process, since here that would hold up every thread. `network` names any fault."""
        if not self._file.exists():
            self.progress.note(f"Preparing {self.name} for this workspace.")
            program = "import pickle, sys; pickle.load(sys.stdin.buffer).network"
            subprocess.run(
                [sys.executable, "-P", "-c", program],
                input=pickle.dumps(replace(self, progress=SILENT, device="cpu", _readers=[])),
                capture_output=True,
            )

    def _build(self, file: Path) -> None:
        from curbside.models.siglip import image_graph

        profile = replace(self._profile, lean=self._lean)
        graph = image_graph(self.checkpoint, self.grid, profile)
        with atomic_write(file) as draft:
            draft.write_bytes(graph.SerializeToString())

    def _trace(self, file: Path) -> None:
        with _LOADING:
            from curbside.models.torch_export import export_onnx

            export_onnx(self._in_torch(), self.side, 1, file)

    @property
    def _is_built(self) -> bool:
        as_it_learned = (
            self.image_size in (None, self.checkpoint.side) and not self.grayscale and self.equalise == "off"
        )
        return self.checkpoint.is_plain_siglip and as_it_learned

    @cached_property
    def _profile(self) -> Profile:
        return profile_of(self.checkpoint.folder) if self.checkpoint.is_plain_siglip else Profile(None, {})

    @property
    def _lean(self) -> Lean | None:
        return self._profile.lean if self.lean and not (self.image_size or self.grid) else None

    @property
    def _file(self) -> Path:
        preprocessing = self.side, self.image_size, self.grayscale, self.equalise
        recipe = self.checkpoint.id, preprocessing, self.grid, self._is_built, self._lean
        channels = (own.tobytes() for _, own in sorted(self._profile.channels.items()))
        return self.cache / f"{cache_key(*recipe, *channels)}.onnx"

    def _gpu_form(self) -> GpuForm | None:
        """None where photos are computed on a CPU, as they are by a cluster's workers."""
        if cluster_address() or self.device == "cpu" or (self.device == "auto" and not _may_have_gpu()):
            return None
        with _LOADING:
            from curbside.models.device import choose_device, fastest_precision
            from curbside.models.torch_export import runner_on
        if (device := choose_device(self.device)).type == "cpu":
            return None

        @cache
        def runner() -> Runner:
            return runner_on(device, self._in_torch())

        def run(frames: np.ndarray) -> np.ndarray:
            with _LOADING:  # The weights are loaded only once a photo is missing from the cache.
                loaded = runner()
            return loaded(frames)

        return GpuForm(f"{device.type}-{fastest_precision(device)}", run)

    def _in_torch(self) -> "PreprocessedNetwork":
        from curbside.images.preprocess import PreprocessedNetwork

        return PreprocessedNetwork(self.features(), self.preprocessor(), self.side)

    def features(self) -> "ImageFeatures":
        from curbside.models.pretrained import ImageFeatures

        fixed = self.checkpoint.preprocessing.get("fixed_input_size")  # timm builds such a network for one size
        options = {"model_args": {"img_size": self.side}} if fixed else {}
        return ImageFeatures(self.checkpoint.folder, self.image_size is not None, self.grid, self._lean, **options)

    def preprocessor(self) -> "Preprocessor":
        from curbside.images.preprocess import Preprocessor

        return Preprocessor(self.side, self.checkpoint.scaling, self.grayscale, self.equalise)

    def describe(self, texts: list[str]) -> np.ndarray | None:
        """Unit-length features of each text, or None if the backbone knows only pictures."""
        if not self.checkpoint.reads_text:
            return None
        file = self.cache / f"{cache_key(self.checkpoint.id, texts)}.npy"
        if not file.exists():
            features = (self._readers[0] if self._readers else self._new_reader())(texts)
            with atomic_write(file) as draft, draft.open("wb") as stream:
                np.save(stream, features)
        return np.asarray(np.load(file))

    def reader(self) -> Reader | None:
        """`describe` with the text half kept in memory, for a caller that can't wait for it to load each time."""
        if self.checkpoint.reads_text and not self._readers:
            self._readers.append(self._new_reader())
        return self._readers[0] if self._readers else None

    def _new_reader(self) -> Reader:
        if self.checkpoint.is_plain_siglip:
            from curbside.models import siglip

            read = siglip.text_reader(self.checkpoint)
        else:
            with _LOADING:
                from curbside.models.pretrained import text_reader

                read = text_reader(self.checkpoint.folder)
        return lambda texts: read([text.lower() for text in texts])  # as SigLIP learned them

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.name, download_model(self.name, "--backbone", self.progress))


def _may_have_gpu() -> bool:
    """On Linux a GPU is a device file: NVIDIA's, AMD's or WSL's. Asking torch takes three seconds."""
    if sys.platform != "linux" or any(Path("/dev", name).exists() for name in ("nvidiactl", "kfd", "dxg")):
        return True
    # Nearly every desktop has this folder, and only torch's build for Intel GPUs computes through it.
    return Path("/dev/dri").exists() and version("torch").endswith("xpu")
