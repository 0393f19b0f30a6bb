"""What a Hugging Face image model's files say of it, read without torch."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from curbside.errors import ModelError
from curbside.models.checksums import checksum
from curbside.storage import fingerprint

DESCRIPTION_FILES = ["*.json", "*.model", "*.txt"]  # the configuration, the preprocessing and the tokenizer
_WEIGHTS, _SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"
# A tokenizer can be built from any one of these sets of files.
_VOCABULARIES = [
    {"tokenizer.json"},
    {"tokenizer.model"},
    {"spiece.model"},
    {"sentencepiece.bpe.model"},
    {"vocab.txt"},
    {"vocab.json", "merges.txt"},
]


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path

    @cached_property
    def id(self) -> str:
        """A fingerprint of the content of the weights, the configuration and the tokenizer, which keys caches."""
        files = {file for pattern in DESCRIPTION_FILES for file in self.folder.glob(pattern)} | {*self.weight_files()}
        return fingerprint([(file.name, checksum(file)) for file in sorted(files) if file.is_file()])

    def weight_files(self) -> list[Path]:
        """The files that the weights are loaded from, whether or not they exist: one file, or an index's shards."""
        if (self.folder / _WEIGHTS).is_file() or not (self.folder / _SHARD_INDEX).is_file():
            return [self.folder / _WEIGHTS]
        return [self.folder / name for name in sorted(set(self._json(_SHARD_INDEX).get("weight_map", {}).values()))]

    def missing_files(self) -> list[str]:
        """The names of the files that the model needs and its folder lacks."""
        present = {file.name for file in self.folder.iterdir() if file.is_file()}
        if "config.json" not in present:
            return ["config.json"]
        needed = {file.name for file in self.weight_files()}
        if "pretrained_cfg" not in self.config and not self._nested_preprocessing:
            needed.add("preprocessor_config.json")
        if self.reads_text:
            vocabulary = next((files for files in _VOCABULARIES if files <= present), _VOCABULARIES[0])
            needed |= {"tokenizer_config.json", *vocabulary}
        return sorted(needed - present)

    @cached_property
    def config(self) -> dict[str, Any]:
        return self._json("config.json")

    @cached_property
    def preprocessing(self) -> dict[str, Any]:
        return self.config.get("pretrained_cfg") or self._nested_preprocessing or self._json("preprocessor_config.json")

    @property
    def _nested_preprocessing(self) -> dict[str, Any] | None:
        """Transformers 5 saves a processor as one file, which holds the image processor's settings."""
        name = "processor_config.json"
        return self._json(name).get("image_processor") if (self.folder / name).is_file() else None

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
        files = [self.folder / name for name in (_WEIGHTS, "tokenizer.json", "tokenizer_config.json")]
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
