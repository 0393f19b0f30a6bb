"""A trained model and its folder: JSON, safetensors and ONNX, with no photos, pickles or absolute paths."""

import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from curbside.errors import ModelError
from curbside.metrics import softmax
from curbside.models.runtime import Network

FORMAT = 1
MANIFEST = "model.json"


@dataclass(frozen=True)
class Head:
    """A linear classifier on a backbone's unit-length features."""

    weight: np.ndarray  # [features, classes]
    bias: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(features.astype(np.float64) @ self.weight + self.bias, np.float32)


@dataclass(frozen=True)
class Model:
    classes: list[str]
    display_names: list[str]
    label: str  # the field that it learned, or "folder"
    network: Network
    head: Head | None
    temperature: float
    about: Mapping[str, Any]  # method, settings and versions, for people to read
    learned: Mapping[str, np.ndarray] = field(repr=False)  # marks of the photos that it learned from
    weights: Mapping[str, np.ndarray] = field(repr=False)  # a network trained here, under torch's names

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """Calibrated probabilities from the network's outputs."""
        return softmax((self.head(outputs) if self.head else outputs) / np.float32(self.temperature))

    def save(self, folder: Path) -> None:
        folder.mkdir()
        manifest = {
            "format": FORMAT,
            "classes": self.classes,
            "display_names": self.display_names,
            "label": self.label,
            "network": {"id": self.network.id, "side": self.network.side, "batch": self.network.batch},
            "temperature": self.temperature,
            "about": {
                **self.about,
                "versions": {name: version(name) for name in ("curbside", "torch", "openvino", "pillow")},
            },
        }
        (folder / MANIFEST).write_text(json.dumps(manifest, indent=2, ensure_ascii=False), encoding="utf-8")
        parts = {
            "head": vars(self.head) if self.head else {},
            "learned": self.learned,
            "weights": self.weights,
        }
        tensors = {
            f"{part}.{name}": np.ascontiguousarray(array)
            for part, arrays in parts.items()
            for name, array in arrays.items()
        }
        save_file(tensors, folder / "tensors.safetensors")
        try:
            os.link(self.network.file, folder / "network.onnx")  # models on one backbone share its 370 MB
        except OSError:
            shutil.copyfile(self.network.file, folder / "network.onnx")

    @classmethod
    def load(cls, folder: Path) -> "Model":
        try:
            manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
            if manifest.pop("format") > FORMAT:
                raise ModelError(f"{folder} was saved by a newer Curbside. Upgrade to use it.")
            parts: dict[str, Any] = {"head": {}, "learned": {}, "weights": {}}
            for key, array in load_file(folder / "tensors.safetensors").items():
                part, _, name = key.partition(".")
                parts[part][name] = array
            parts["head"] = Head(**parts["head"]) if parts["head"] else None
            parts["network"] = Network(folder / "network.onnx", **manifest.pop("network"))
            return cls(**manifest, **parts)
        except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
            raise ModelError(
                f"{folder} is not a whole Curbside model ({error}). Copy it again, or retrain it."
            ) from error
