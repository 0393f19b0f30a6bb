"""A pretrained Hugging Face network: its image half as ONNX, and its text half for class names."""

import json
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from curbside.errors import ModelError
from curbside.models.hub import fetch
from curbside.models.runtime import Network
from curbside.progress import Progress
from curbside.storage import fingerprint, staged

Reader = Callable[[list[str]], np.ndarray]

_LOADING = threading.Lock()  # transformers changes global state as it loads


@dataclass(frozen=True)
class Backbone:
    """Torch is loaded only to fill the cache, so a second run starts at once."""

    name: str  # on the hub, or a folder
    cache: Path
    progress: Progress
    _readers: list[Reader] = field(default_factory=list, repr=False, compare=False)

    @cached_property
    def network(self) -> Network:
        size = self._preprocessing.get("crop_size") or self._preprocessing.get("size", 224)
        side = size if isinstance(size, int) else size.get("height") or size["shortest_edge"]
        file = self.cache / f"{self._id}.onnx"
        if not file.exists():
            from curbside.models.pretrained import write_image_graph

            self.progress.note(f"Preparing {self.name} for this workspace.")
            write_image_graph(self._folder, self._preprocessing, side, file)
        return Network(file, self._id, side, batch=1)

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
        return self._json("preprocessor_config.json")

    def _json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self._folder / name).read_text(encoding="utf-8")))
        except (OSError, ValueError) as error:
            raise ModelError(f"{self.name} is not a Hugging Face image model: it has no readable {name}.") from error

    @cached_property
    def _folder(self) -> Path:
        return fetch(self.name, "Give a folder that holds it with --backbone.", self.progress)
