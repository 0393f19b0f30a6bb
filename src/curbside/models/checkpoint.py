"""Reads the configuration of a Hugging Face image model from its files, without torch."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from curbside.errors import ModelError
from curbside.models.checksums import checksum
from curbside.storage import fingerprint

METADATA_PATTERNS = ("*.json", "*.model", "*.txt")  # They match the configuration, preprocessing and tokenizer.
WEIGHTS_FILE = "model.safetensors"
_SHARD_INDEX_FILE = "model.safetensors.index.json"
# A tokenizer can be built from any one of these sets of files.
_VOCABULARY_FILES = (
    {"tokenizer.json"},
    {"tokenizer.model"},
    {"spiece.model"},
    {"sentencepiece.bpe.model"},
    {"vocab.txt"},
    {"vocab.json", "merges.txt"},
)


@dataclass(frozen=True)
class Checkpoint:
    """The folder of a pretrained model in the layout of transformers or timm. `name` is used in messages."""

    name: str
    folder: Path

    @cached_property
    def id(self) -> str:
        """A fingerprint of the content of the weights, the configuration and the tokenizer, which keys caches."""
        files = {file for pattern in METADATA_PATTERNS for file in self.folder.glob(pattern)} | {*self.weight_files()}
        return fingerprint([(file.name, checksum(file)) for file in sorted(files) if file.is_file()])

    def weight_files(self) -> list[Path]:
        """Return the files that hold the weights, whether or not they exist: one file, or the shards in an index."""
        if (self.folder / WEIGHTS_FILE).is_file() or not (self.folder / _SHARD_INDEX_FILE).is_file():
            return [self.folder / WEIGHTS_FILE]
        shards = set(self._read_json(_SHARD_INDEX_FILE).get("weight_map", {}).values())
        return [self.folder / name for name in sorted(shards)]

    def missing_files(self) -> list[str]:
        """Return the names of the files that the model needs and its folder lacks."""
        present = {file.name for file in self.folder.iterdir() if file.is_file()}
        if "config.json" not in present:
            return ["config.json"]
        needed = {file.name for file in self.weight_files()}
        if "pretrained_cfg" not in self.config and not self._nested_preprocessing:
            needed.add("preprocessor_config.json")
        if self.has_text_encoder:
            vocabulary = next((files for files in _VOCABULARY_FILES if files <= present), _VOCABULARY_FILES[0])
            needed |= {"tokenizer_config.json", *vocabulary}
        return sorted(needed - present)

    @cached_property
    def config(self) -> dict[str, Any]:
        """The content of `config.json`."""
        return self._read_json("config.json")

    @cached_property
    def preprocessing(self) -> dict[str, Any]:
        """The image preprocessing settings, from wherever timm or transformers saved them."""
        embedded = self.config.get("pretrained_cfg") or self._nested_preprocessing
        return embedded or self._read_json("preprocessor_config.json")

    @property
    def has_text_encoder(self) -> bool:
        """Whether the model embeds texts as well as images."""
        return "text_config" in self.config

    @property
    def side(self) -> int:
        """The model's default input size, in pixels."""
        if "input_size" in self.preprocessing:
            side = int(self.preprocessing["input_size"][-1])
            return side if side < 500 else 224  # timm lists DINOv2 at 518 pixels, which is far slower.
        size = self.preprocessing.get("crop_size") or self.preprocessing.get("size", 224)
        return int(size if isinstance(size, int) else size.get("height") or size["shortest_edge"])

    @property
    def mean_and_std(self) -> tuple[list[float], list[float]]:
        """The mean and standard deviation that normalise each channel, for pixels from 0 to 255."""
        mean = self.preprocessing.get("image_mean") or self.preprocessing["mean"]
        std = self.preprocessing.get("image_std") or self.preprocessing["std"]
        return [255.0 * value for value in mean], [255.0 * value for value in std]

    @property
    def pad_token(self) -> Any:
        """The tokenizer's padding token as its configuration gives it: a string, a mapping or None."""
        return self._read_json("tokenizer_config.json").get("pad_token")

    @property
    def _nested_preprocessing(self) -> dict[str, Any] | None:
        """The image processor's settings inside the single file that transformers 5 saves a processor as."""
        name = "processor_config.json"
        return self._read_json(name).get("image_processor") if (self.folder / name).is_file() else None

    def _read_json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / name).read_text(encoding="utf-8")))
        except (OSError, ValueError) as error:
            raise ModelError(f"{self.name} is not a Hugging Face image model: it has no readable {name}.") from error
