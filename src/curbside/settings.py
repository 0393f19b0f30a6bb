"""What can be set, and the TOML presets that set it for a kind of photo."""

import math
import tomllib
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from curbside.errors import SettingsError
from curbside.names import match_field, match_names

Effort = Literal["quick", "standard", "best"]
Method = Literal["auto", "compact", "backbone"]

PRESETS = Path(__file__).parent / "presets"
DEFAULT_WORKSPACE = Path("curbside-workspace")
LOOPBACK, DEFAULT_PORT = "127.0.0.1", 8765
SPLITS = ("train", "test", "validation")


@dataclass(frozen=True)
class Settings:
    """Every setting of a run. `docs/settings.md` describes each; None means "infer it"."""

    label: str | None = None
    group: str | None = None
    pattern: str | None = None
    photos: str | None = None
    path_column: str | None = None
    connections: int = 8
    allow_private: bool = False
    where: Sequence[str] = ()
    min_class_size: int = 1
    stratify: Sequence[str] = ()
    shares: Sequence[float] = (70, 20, 10)
    folds: int | str | None = None
    triage: bool = False
    effort: Effort = "standard"
    seed: int = 0
    method: Method = "auto"
    epochs: int | None = None
    backbone: str = "google/siglip2-base-patch16-224"
    prompt: str = "a photo of a {}."
    penalty: float | None = None
    balance: float = 0.5
    mirror_keeps: Sequence[str] = ()
    mirror_swaps: Mapping[str, str] = field(default_factory=dict)
    names: Mapping[str, str] = field(default_factory=dict)
    device: str = "auto"

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if not _has_type(value, setting.type):
                raise SettingsError(f"{setting.name} can't be {value!r}: it takes {_in_words(setting.type)}.")
        shares_valid = len(self.shares) == 3 and all(0 < share < math.inf for share in self.shares)
        rules = {
            "shares are three positive numbers, for train, test and validation": shares_valid,
            "folds is a field or a number from 2 up": not isinstance(self.folds, int) or self.folds >= 2,
            "seed is from 0 to 4294967295": 0 <= self.seed < 2**32,
            "connections is from 1 to 256": 1 <= self.connections <= 256,
            "epochs is at least 1": self.epochs is None or self.epochs >= 1,
            "penalty is above 0": self.penalty is None or 0 < self.penalty < math.inf,
            "balance is from 0 to 1": 0 <= self.balance <= 1,
            "prompt has {} where the class name goes": "{}" in self.prompt,
        }
        for rule, holds in rules.items():
            if not holds:
                raise SettingsError(f"A setting is out of range: {rule}.")

    @classmethod
    def load(cls, preset: str | Path | None = None, **options: Any) -> "Settings":
        """The defaults, overridden by a preset, overridden by the options that aren't None."""
        given = _read_preset(preset) if preset else {}
        given |= {name: value for name, value in options.items() if value is not None}
        known = {setting.name: setting.type for setting in fields(cls)}
        values: dict[str, Any] = {}
        for typed, value in given.items():
            name = match_field(typed, known)
            if name is None:
                raise SettingsError(f"There is no setting {typed!r}. The settings are: {', '.join(known)}.")
            values[name] = [value] if isinstance(value, str) and known[name] == Sequence[str] else value
        return cls(**values)

    def mirrored_classes(self, classes: Sequence[str]) -> list[int]:
        """For each class, the index of the class that its mirror image has, or -1 where that is unknown."""
        swaps = {**self.mirror_swaps, **{right: left for left, right in self.mirror_swaps.items()}}
        rules = {name: name for name in self.mirror_keeps} | swaps
        rule_of, class_of = match_names(classes, rules), match_names(rules, classes)
        index = {name: position for position, name in enumerate(classes)}
        return [
            index.get(class_of.get(rules[rule_of[name]], ""), -1)
            if name in rule_of
            else (index[name] if "*" in self.mirror_keeps else -1)
            for name in classes
        ]

    def display_names(self, classes: Sequence[str]) -> list[str]:
        matches = match_names(classes, self.names)
        return [self.names[matches[name]] if name in matches else name for name in classes]


def _read_preset(preset: str | Path) -> dict[str, Any]:
    built_in = {path.stem: path for path in sorted(PRESETS.glob("*.toml"))}
    path = built_in.get(str(preset).lower(), Path(preset))
    if not path.is_file():
        raise SettingsError(f"No preset {str(preset)!r}. Give a TOML file or one of: {', '.join(built_in)}.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise SettingsError(f"{path} is not TOML saved as UTF-8: {error}") from error


def _has_type(value: Any, hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        return value in arguments
    if origin is Sequence:
        return isinstance(value, list | tuple) and all(_has_type(item, arguments[0]) for item in value)
    if origin is Mapping:
        return isinstance(value, Mapping) and all(isinstance(x, str) for pair in value.items() for x in pair)
    if arguments:
        return any(_has_type(value, option) for option in arguments)
    return isinstance(value, int | float if hint is float else hint) and isinstance(value, bool) == (hint is bool)


def _in_words(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Sequence:
        return f"a list, each item {_in_words(arguments[0])}"
    if origin is Mapping:
        return "a table of text in quotes"
    if arguments:
        return " or ".join(_in_words(option) for option in arguments if option is not type(None))
    return {str: "text in quotes", bool: "true or false", int: "a whole number", float: "a number"}.get(hint, str(hint))
