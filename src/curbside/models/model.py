"""A trained model and its folder: JSON, safetensors and ONNX, with no photos, pickles or absolute paths."""

import json
import os
import shutil
from collections import defaultdict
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
class Locator:
    """The triage network that finds the car. A model keeps its own copy, so that it always crops as it learned."""

    network: Network
    refits: Mapping[str, Head]  # by task, from the user's corrections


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
    locator: Locator | None = None

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """Calibrated probabilities from the network's outputs."""
        return softmax((self.head(outputs) if self.head else outputs) / np.float32(self.temperature))

    def save(self, folder: Path) -> None:
        folder.mkdir()
        versions = {name: version(name) for name in ("curbside", "torch", "openvino", "pillow")}
        manifest = {
            "format": FORMAT,
            "classes": self.classes,
            "display_names": self.display_names,
            "label": self.label,
            "locator": _store(self.locator.network, folder / "locator.onnx") if self.locator else None,
            "network": _store(self.network, folder / "network.onnx"),
            "temperature": self.temperature,
            "about": {**self.about, "versions": versions},
        }
        (folder / MANIFEST).write_text(json.dumps(manifest, indent=2, ensure_ascii=False), encoding="utf-8")
        heads = {"head": self.head, **(self.locator.refits if self.locator else {})}
        parts = {"learned": self.learned, "weights": self.weights} | {
            name: vars(head) for name, head in heads.items() if head
        }
        tensors = {
            f"{part}.{name}": np.ascontiguousarray(array)
            for part, arrays in parts.items()
            for name, array in arrays.items()
        }
        save_file(tensors, folder / "tensors.safetensors")

    @classmethod
    def load(cls, folder: Path) -> "Model":
        try:
            manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
            if manifest.pop("format") > FORMAT:
                raise ModelError(f"{folder} was saved by a newer Curbside. Upgrade to use it.")
            parts: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
            for key, array in load_file(folder / "tensors.safetensors").items():
                part, _, name = key.partition(".")
                parts[part][name] = array
            manifest |= {name: parts.pop(name, {}) for name in ("learned", "weights")}
            heads = {name: Head(**arrays) for name, arrays in parts.items()}
            manifest |= {
                "head": heads.pop("head", None),
                "network": Network(folder / "network.onnx", **manifest["network"]),
            }
            if manifest["locator"]:
                manifest["locator"] = Locator(Network(folder / "locator.onnx", **manifest["locator"]), heads)
            return cls(**manifest)
        except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
            raise ModelError(
                f"{folder} is not a whole Curbside model ({error}). Copy it again, or retrain it."
            ) from error


def _store(network: Network, file: Path) -> dict[str, Any]:
    try:
        os.link(network.file, file)  # models on one backbone share its 370 MB
    except OSError:
        shutil.copyfile(network.file, file)
    return {"id": network.id, "side": network.side, "batch": network.batch, "detail": network.detail}
