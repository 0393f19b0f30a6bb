"""The names of a Hugging Face dataset's classes, from a Parquet file's metadata or from the repository's README."""

import json
import re
from pathlib import Path
from typing import Any

import polars as pl

from curbside.errors import SourceError

MAX_CARD_BYTES = 2**22
_MAX_DEPTH = 16
# These keys lead from a feature to its type, or to the type of its items, in the metadata's JSON or the README's YAML.
_WRAPPER_KEYS = ("feature", "dtype", "sequence", "list", "large_list", "struct", "class_label")


class DeclaredFeatures:
    """Looks up class names. Each README is parsed once, and only if a file's own metadata has no features."""

    def __init__(self) -> None:
        self._cards: dict[Path, list[Any]] = {}

    def of_file(self, file: Path) -> Any:
        """Return the features that are declared for a Parquet file, for `find_class_names`, or None."""
        try:
            return json.loads(pl.read_parquet_metadata(file)["huggingface"])["info"]["features"]
        except (KeyError, TypeError, ValueError, RecursionError):
            pass
        # A file is at most this deep in its repository: `config/split/0000.parquet`.
        card = next(filter(Path.is_file, (folder / "README.md" for folder in file.parents[:3])), None)
        if card is None:
            return None
        if card not in self._cards:
            self._cards[card] = _read_configs(card)
        configs, folders = self._cards[card], file.relative_to(card.parent).parts[:-1]
        for names in (folders, ["default"]):
            if named := [config for config in configs if config.get("config_name") in names]:
                return named[0].get("features")
        return configs[0].get("features") if len(configs) == 1 else None


def _read_configs(card: Path) -> list[Any]:
    """Return the `dataset_info` of each configuration in a README's front matter."""
    import yaml

    with card.open(encoding="utf-8-sig", errors="replace") as stream:
        front_matter = re.match(r"(?s)\s*---\n(.*?)\n---", stream.read(MAX_CARD_BYTES))
    try:
        # This loader makes only text, lists and dictionaries, so a class named `no` or `007` keeps its name.
        header = yaml.load(front_matter[1], yaml.BaseLoader) if front_matter else None
    except (yaml.YAMLError, RecursionError) as error:
        raise SourceError(f"The YAML at the top of {card}, which may name the classes, is not valid.") from error
    info = header.get("dataset_info") if isinstance(header, dict) else None
    return [config for config in (info if isinstance(info, list) else [info]) if isinstance(config, dict)]


def find_class_names(features: Any, *path: str) -> list[str] | None:
    """Return the class names of the column at a path such as `label` or `objects, category`, or None."""
    node = features
    for _ in range(_MAX_DEPTH):
        if isinstance(node, list):
            named = [item for item in node if path and isinstance(item, dict) and item.get("name") == path[0]]
            # The README lists features by name. In the metadata, a list holds the type of a sequence's items.
            unnamed = [item for item in node if isinstance(item, dict) and not isinstance(item.get("name"), str)]
            node, path = (named[0], path[1:]) if named else (next(iter(unnamed), None), path)
        elif not isinstance(node, dict):
            break
        elif path and isinstance(node.get(path[0]), dict | list):
            node, path = node[path[0]], path[1:]
        elif not path and "names" in node:
            return _as_names(node["names"])
        else:
            node = next((node[key] for key in _WRAPPER_KEYS if isinstance(node.get(key), dict | list)), None)
    return None


def _as_names(names: Any) -> list[str] | None:
    """Return a list of names, given one or a README's dictionary from each index to its name."""
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    return names if names and isinstance(names, list) and all(isinstance(name, str) for name in names) else None
