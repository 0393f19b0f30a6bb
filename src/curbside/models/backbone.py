"""A pretrained Hugging Face network: its image half as ONNX, and its text half for class names."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from curbside.errors import ModelError
from curbside.models.hub import fetch
from curbside.models.runtime import Network
from curbside.progress import Progress
from curbside.storage import fingerprint, staged


@dataclass(frozen=True)
class Backbone:
    """Torch is loaded only to fill the cache, so a second run starts at once."""

    name: str  # on the hub, or a folder
    cache: Path
    progress: Progress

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
        if "text_config" not in self._json("config.json"):
            return None
        file = self.cache / f"{self._id}-{fingerprint(texts)}.npy"
        if not file.exists():
            from curbside.models.pretrained import embed_texts

            features = embed_texts(self._folder, texts)
            with staged(file) as draft, draft.open("wb") as stream:
                np.save(stream, features)
        return np.asarray(np.load(file))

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
