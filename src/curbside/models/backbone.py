"""A pretrained Hugging Face network: its image half as ONNX, and its text half for class names."""

import json
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import safe_open

from curbside.errors import ModelError
from curbside.models.hub import fetch
from curbside.models.profile import Lean, Profile, profile_of
from curbside.models.runtime import Network, Runner
from curbside.progress import SILENT, Progress
from curbside.settings import Settings
from curbside.storage import fingerprint, staged

if TYPE_CHECKING:
    from curbside.images.preprocess import FromFrames, Preprocessor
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
    _runners: list[Runner | None] = field(default_factory=list, init=False, repr=False, compare=False)
    _readers: list[Reader] = field(default_factory=list, repr=False, compare=False)

    @classmethod
    def of(cls, settings: Settings, cache: Path, progress: Progress) -> "Backbone":
        side = settings.image_sizes()[0]
        return cls(
            settings.backbone,
            cache / "backbones",
            progress,
            side,
            settings.grayscale,
            settings.equalise,
            settings.device,
        )

    @property
    def side(self) -> int:
        return self._lean.side if self._lean else self.image_size or self._usual_side

    @cached_property
    def network(self) -> Network:
        if not (file := self._file).exists():
            self.progress.note(f"Preparing {self.name} for this workspace.")
            self._build(file) if self._is_built else self._trace(file)
        on_gpu = self._on_gpu if self.device != "cpu" and (self.device != "auto" or _may_have_gpu()) else None
        return Network(file, file.stem, self.side, batch=1, on_gpu=on_gpu)

    def prepare_apart(self) -> None:
        """Trace it in another process, since here that would hold up every thread. `network` names any fault."""
        if not self._is_built and not self._file.exists():
            self.progress.note(f"Preparing {self.name} for this workspace.")
            program = "import pickle, sys; pickle.load(sys.stdin.buffer).network"
            subprocess.run(
                [sys.executable, "-P", "-c", program],
                input=pickle.dumps(replace(self, progress=SILENT, _readers=[])),
                capture_output=True,
            )

    def _build(self, file: Path) -> None:
        from curbside.models.siglip import image_graph

        profile = replace(self._profile, lean=self._lean)
        graph = image_graph(self._folder, self._config, self.side, self._scaling, self.grid, profile)
        with staged(file) as draft:
            draft.write_bytes(graph.SerializeToString())

    def _trace(self, file: Path) -> None:
        with _LOADING:
            from curbside.models.graph import write_graph

            write_graph(self._in_torch(), self.side, 1, file)

    @property
    def _is_built(self) -> bool:
        as_it_learned = self.image_size in (None, self._usual_side) and not self.grayscale and self.equalise == "off"
        return self._is_siglip and as_it_learned

    @cached_property
    def _profile(self) -> Profile:
        return profile_of(self._folder) if self._is_siglip else Profile(None, {})

    @property
    def _lean(self) -> Lean | None:
        return self._profile.lean if self.lean and not (self.image_size or self.grid) else None

    @cached_property
    def _is_siglip(self) -> bool:
        """In the plain form that `siglip` reads. NumPy has no bfloat16."""
        files = [self._folder / name for name in ("model.safetensors", "tokenizer.json")]
        if self._config.get("model_type") != "siglip" or not all(map(Path.is_file, files)):
            return False
        halves = [self._config.get(f"{half}_config", {}) for half in ("vision", "text")]
        with safe_open(files[0], "numpy") as weights:
            kinds = {weights.get_slice(name).get_dtype() for name in weights.offset_keys()}
        return "BF16" not in kinds and all("tanh" in half.get("hidden_act", "tanh") for half in halves)

    @property
    def _file(self) -> Path:
        recipe = self._id, self.side, self.grayscale, self.equalise, self.grid, self._is_built, self._lean
        channels = (own.tobytes() for _, own in sorted(self._profile.channels.items()))
        return self.cache / f"{fingerprint(*recipe, *channels)}.onnx"

    def _on_gpu(self) -> Runner | None:
        """Asked only when there is a photo to compute, since finding a GPU takes torch."""
        if not self._runners:
            with _LOADING:
                from curbside.models.device import choose_device
                from curbside.models.graph import runner_on

                if not self._runners and (device := choose_device(self.device)).type != "cpu":
                    self._runners.append(runner_on(device, self._in_torch()))
                self._runners.append(None)
        return self._runners[0]

    def _in_torch(self) -> "FromFrames":
        from curbside.images.preprocess import FromFrames

        return FromFrames(self.features(), self.preprocessor(), self.side)

    def features(self) -> "ImageFeatures":
        from curbside.models.pretrained import ImageFeatures

        fixed = self._preprocessing.get("fixed_input_size")  # timm builds such a network for one size
        options = {"model_args": {"img_size": self.side}} if fixed else {}
        return ImageFeatures(self._folder, self.image_size is not None, self.grid, self._lean, **options)

    def preprocessor(self) -> "Preprocessor":
        from curbside.images.preprocess import Preprocessor

        return Preprocessor(self.side, self._scaling, self.grayscale, self.equalise)

    @property
    def _scaling(self) -> tuple[list[float], list[float]]:
        own = self._preprocessing
        mean, spread = ([255.0 * value for value in own.get(f"image_{name}") or own[name]] for name in ("mean", "std"))
        return mean, spread

    def describe(self, texts: list[str]) -> np.ndarray | None:
        """Unit-length features of each text, or None if the backbone knows only pictures."""
        if not self._reads_text:
            return None
        file = self.cache / f"{self._id}-{fingerprint(texts)}.npy"
        if not file.exists():
            features = (self._readers[0] if self._readers else self._new_reader())(texts)
            with staged(file) as draft, draft.open("wb") as stream:
                np.save(stream, features)
        return np.asarray(np.load(file))

    def reader(self) -> Reader | None:
        """`describe` with the text half kept in memory, for a caller that can't wait for it to load each time."""
        if self._reads_text and not self._readers:
            self._readers.append(self._new_reader())
        return self._readers[0] if self._readers else None

    def _new_reader(self) -> Reader:
        if self._is_siglip:
            from curbside.models import siglip

            read = siglip.text_reader(self._folder, self._config, self._json("tokenizer_config.json")["pad_token"])
        else:
            with _LOADING:
                from curbside.models.pretrained import text_reader

                read = text_reader(self._folder)
        return lambda texts: read([text.lower() for text in texts])  # as SigLIP learned them

    @property
    def _reads_text(self) -> bool:
        return "text_config" in self._config

    @cached_property
    def _config(self) -> dict[str, Any]:
        return self._json("config.json")

    @cached_property
    def _id(self) -> str:
        weights = [
            (path.name, path.stat().st_size, path.stat().st_mtime_ns)
            for path in sorted(self._folder.glob("*.safetensors"))
        ]
        return fingerprint(weights, self._preprocessing)

    @cached_property
    def _preprocessing(self) -> dict[str, Any]:
        return self._config.get("pretrained_cfg") or self._json("preprocessor_config.json")

    @property
    def _usual_side(self) -> int:
        own = self._preprocessing
        if "input_size" in own:
            return int(own["input_size"][-1]) if own["input_size"][-1] < 500 else 224  # timm gives DINOv2 518 pixels
        size = own.get("crop_size") or own.get("size", 224)
        return int(size if isinstance(size, int) else size.get("height") or size["shortest_edge"])

    def _json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self._folder / name).read_text(encoding="utf-8")))
        except (OSError, ValueError) as error:
            raise ModelError(f"{self.name} is not a Hugging Face image model: it has no readable {name}.") from error

    @cached_property
    def _folder(self) -> Path:
        return fetch(self.name, "--backbone", self.progress)


def _may_have_gpu() -> bool:
    """On Linux a GPU is a device file: NVIDIA's, AMD's, WSL's or any other's. Asking torch takes three seconds."""
    return sys.platform != "linux" or any(Path("/dev", name).exists() for name in ("nvidiactl", "kfd", "dxg", "dri"))
