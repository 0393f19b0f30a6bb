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

from curbside.errors import ModelError
from curbside.models.hub import fetch
from curbside.models.runtime import Network, Runner
from curbside.progress import SILENT, Progress
from curbside.settings import Settings
from curbside.storage import fingerprint, staged

if TYPE_CHECKING:
    from curbside.images.preprocess import Preprocessor
    from curbside.models.pretrained import ImageFeatures

Reader = Callable[[list[str]], np.ndarray]

_LOADING = threading.Lock()  # transformers changes global state as it loads


@dataclass(frozen=True)
class Backbone:
    """Torch is loaded only to fill the cache, so a second run starts at once."""

    name: str  # on the hub, or a folder
    cache: Path
    progress: Progress
    image_size: int | None = None
    grayscale: bool = False
    equalise: str = "off"
    device: str = "auto"
    grid: int = 0  # cells across and down whose features follow the whole picture's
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
        return self.image_size or self._usual_side

    @cached_property
    def network(self) -> Network:
        if not (file := self._file).exists():
            with _LOADING:
                from curbside.images.preprocess import FromFrames
                from curbside.models.graph import write_graph

                self.progress.note(f"Preparing {self.name} for this workspace.")
                write_graph(FromFrames(self.features(), self.preprocessor(), self.side), self.side, 1, file)
        return Network(file, file.stem, self.side, batch=1, on_gpu=None if self.device == "cpu" else self._on_gpu)

    def prepare_apart(self) -> None:
        """Convert it in another process, since here it would hold up every thread. `network` names any fault."""
        if not self._file.exists():
            self.progress.note(f"Preparing {self.name} for this workspace.")
            program = "import pickle, sys; pickle.load(sys.stdin.buffer).network"
            subprocess.run(
                [sys.executable, "-P", "-c", program],
                input=pickle.dumps(replace(self, progress=SILENT, _readers=[])),
                capture_output=True,
            )

    @property
    def _file(self) -> Path:
        return self.cache / f"{fingerprint(self._id, self.side, self.grayscale, self.equalise, self.grid)}.onnx"

    def _on_gpu(self) -> Runner | None:
        """Asked only when there is a photo to compute, since finding a GPU takes torch."""
        if not self._runners:
            with _LOADING:
                from curbside.images.preprocess import FromFrames
                from curbside.models.device import choose_device
                from curbside.models.graph import runner_on

                if not self._runners and (device := choose_device(self.device)).type != "cpu":
                    self._runners.append(runner_on(device, FromFrames(self.features(), self.preprocessor(), self.side)))
                self._runners.append(None)
        return self._runners[0]

    def features(self) -> "ImageFeatures":
        from curbside.models.pretrained import ImageFeatures

        fixed = self._preprocessing.get("fixed_input_size")  # timm builds such a network for one size
        options = {"model_args": {"img_size": self.side}} if fixed else {}
        return ImageFeatures(self._folder, self.image_size is not None, self.grid, **options)

    def preprocessor(self) -> "Preprocessor":
        from curbside.images.preprocess import Preprocessor

        own = self._preprocessing
        mean, spread = ([255 * value for value in own.get(f"image_{name}") or own[name]] for name in ("mean", "std"))
        return Preprocessor(self.side, (mean, spread), self.grayscale, self.equalise)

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
        with _LOADING:
            from curbside.models.pretrained import text_reader

            return text_reader(self._folder)

    @cached_property
    def _reads_text(self) -> bool:
        return "text_config" in self._json("config.json")

    @cached_property
    def _id(self) -> str:
        weights = [
            (path.name, path.stat().st_size, path.stat().st_mtime_ns)
            for path in sorted(self._folder.glob("*.safetensors"))
        ]
        return fingerprint(weights, self._preprocessing)

    @cached_property
    def _preprocessing(self) -> dict[str, Any]:
        return self._json("config.json").get("pretrained_cfg") or self._json("preprocessor_config.json")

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
        return fetch(self.name, "Give a folder that holds it with --backbone.", self.progress)
