"""What a Hugging Face image model's files say of it, read without torch."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from curbside.errors import ModelError
from curbside.storage import fingerprint


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path

    @cached_property
    def id(self) -> str:
        files = sorted(self.folder.glob("*.safetensors"))
        return fingerprint(
            [(own.name, own.stat().st_size, own.stat().st_mtime_ns) for own in files], self.preprocessing
        )

    @cached_property
    def config(self) -> dict[str, Any]:
        return self._json("config.json")

    @cached_property
    def preprocessing(self) -> dict[str, Any]:
        return self.config.get("pretrained_cfg") or self._json("preprocessor_config.json")

    @property
    def reads_text(self) -> bool:
        return "text_config" in self.config

    @property
    def side(self) -> int:
        own = self.preprocessing
        if "input_size" in own:
            return int(own["input_size"][-1]) if own["input_size"][-1] < 500 else 224  # timm gives DINOv2 518 pixels
        size = own.get("crop_size") or own.get("size", 224)
        return int(size if isinstance(size, int) else size.get("height") or size["shortest_edge"])

    @property
    def scaling(self) -> tuple[list[float], list[float]]:
        """Each channel's mean and spread, of pixels from 0 to 255."""
        own = self.preprocessing
        mean, spread = ([255.0 * value for value in own.get(f"image_{name}") or own[name]] for name in ("mean", "std"))
        return mean, spread

    @property
    def padding(self) -> Any:
        return self._json("tokenizer_config.json").get("pad_token")

    @cached_property
    def is_plain_siglip(self) -> bool:
        """Whether it has the form that `siglip` reads. NumPy has no bfloat16."""
        files = [self.folder / name for name in ("model.safetensors", "tokenizer.json", "tokenizer_config.json")]
        if self.config.get("model_type") != "siglip" or not all(map(Path.is_file, files)):
            return False
        try:
            with safe_open(files[0], "numpy") as weights:
                kinds = {name: weights.get_slice(name).get_dtype() for name in weights.offset_keys()}
        except SafetensorError as error:
            raise ModelError(f"{files[0]} is damaged or cut short. Copy or download it again.") from error
        halves = [self.config.get(f"{half}_config", {}) for half in ("vision", "text")]
        return (
            {"vision_model.head.probe", "text_model.head.weight"} <= kinds.keys()
            and "BF16" not in kinds.values()
            and all("tanh" in half.get("hidden_act", "tanh") for half in halves)
            and isinstance(self.padding, str)
        )

    def _json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / name).read_text(encoding="utf-8")))
        except (OSError, ValueError) as error:
            raise ModelError(f"{self.name} is not a Hugging Face image model: it has no readable {name}.") from error
