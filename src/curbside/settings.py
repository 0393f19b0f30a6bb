"""What can be set, and the TOML presets that set it for a kind of photo."""

import difflib
import math
import tomllib
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

from curbside.errors import SettingsError
from curbside.mirroring import mirror_map_from_names
from curbside.names import NAME_NORMALISERS, match_field, match_names, normalise_case, normalise_name

Effort = Literal["quick", "standard", "best"]
Method = Literal["auto", "scratch", "backbone"]
Equalise = Literal["off", "histogram", "clahe"]
InputRange = Literal["standard", "0..1", "-1..1", "0..255", "centred"]
Crop = Literal["auto", "box", "off"]
Combine = Literal["mean", "vote"]

PRESETS = Path(__file__).parent / "presets"
DEFAULT_WORKSPACE = Path("curbside-workspace")
LOOPBACK, LABELLING_PORT, SERVING_PORT = "127.0.0.1", 8765, 8000
DEFAULT_BACKBONE = "google/siglip2-base-patch16-224"
SPLITS = ("train", "test", "validation")


# The settings that decide which photos there are, and their labels and split.
DATASET_SETTINGS = (
    "label",
    "group",
    "pattern",
    "photos",
    "test_photos",
    "path_column",
    "query",
    "where",
    "min_class_size",
    "stratify",
    "shares",
    "folds",
    "triage",
    "keep_model_labels",
)
_LIMITS: dict[str, tuple[float, float]] = {
    "seed": (0, 2**32 - 1),
    "connections": (1, 256),
    "width": (1, 4096),
    "depth": (1, 32),
    "dropout": (0, 0.95),
    "epochs": (1, 100_000),
    "batch_size": (2, 65_536),
    "patience": (1, 100_000),
    "unfreeze": (1, 1000),
    "per_cell": (1, 10_000_000),
    "members": (1, 64),
    **dict.fromkeys(["balance", "mirroring", "pseudo_above"], (0, 1)),
}
_LARGEST_PRESET = 2**22
_WIDEST_SPANS = {"rotation": 180, "shift": 0.5, "zoom": 0.9, "shear": 60}


@dataclass(frozen=True)
class Settings:
    """Every setting of a run. `docs/settings.md` describes each; None means "infer it"."""

    label: str | None = None
    group: str | None = None
    pattern: str | None = None
    photos: str | None = None
    test_photos: str | None = None
    path_column: str | None = None
    query: str | None = None
    connections: int = 8
    allow_private: bool = False
    where: Sequence[str] = ()
    min_class_size: int = 1
    stratify: Sequence[str] = ()
    shares: Sequence[float] = (70, 20, 10)
    folds: int | str | None = None
    triage: bool = False
    keep_model_labels: bool = False
    effort: Effort = "standard"
    seed: int = 0
    method: Method = "auto"
    network: Any = None
    width: int | None = None
    depth: int | None = None
    dropout: float | None = None
    image_size: int | Sequence[int] | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    patience: int | None = None
    tensorboard: bool = False
    unfreeze: int | Literal["all"] | None = None
    regions: bool | None = None
    backbone: str | None = None
    prompt: str = "a photo of a {}."
    penalty: float | None = None
    grayscale: bool = False
    equalise: Equalise = "off"
    input_range: InputRange = "standard"
    crop: Crop = "auto"
    rotation: float | str = 12.5
    shift: float | str = 0.05
    zoom: float | str = 0.12
    shear: float | str = 5.5
    mirroring: float | Literal["off"] = 0.5
    robust: bool | None = None
    balance: float = 0.5
    balance_by: Sequence[str] = ()
    per_cell: int | None = None
    members: int | None = None
    combine: Combine = "mean"
    tta: bool | None = None
    refit: bool | None = None
    per_view: bool = False
    pseudo_above: float = 0.9
    mirror_keeps: Sequence[str] = ()
    mirror_swaps: Mapping[str, str] = field(default_factory=dict)
    names: Mapping[str, str] = field(default_factory=dict)
    device: str = "auto"

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if value is not setting.default and not _has_type(value, setting.type):
                raise SettingsError(f"{setting.name} can't be {value!r}: it takes {_in_words(setting.type)}.")
        shares_valid = len(self.shares) == 3 and all(0 < share < math.inf for share in self.shares)
        rules = {
            "shares are three positive numbers, for train, test and validation": shares_valid,
            "folds is a field or a number from 2 up": not isinstance(self.folds, int) or self.folds >= 2,
            "penalty is above 0": self.penalty is None or 0 < self.penalty < math.inf,
            "learning_rate is above 0": self.learning_rate is None or 0 < self.learning_rate < math.inf,
            "image_size is from 16 to 1024": all(size is None or 16 <= size <= 1024 for size in self.image_sizes()),
            "balance_by goes with per_cell": not self.balance_by or self.per_cell is not None,
            "prompt has {} where the class name goes": "{}" in self.prompt,
        }
        for name, (low, high) in _LIMITS.items():
            value = getattr(self, name)
            rules[f"{name} is from {low} to {high:,}"] = not isinstance(value, int | float) or low <= value <= high
        self.augmentation_ranges()
        for rule, holds in rules.items():
            if not holds:
                raise SettingsError(f"A setting is out of range: {rule}.")

    @classmethod
    def load(cls, preset: str | Path | None = None, **options: Any) -> "Settings":
        """The defaults, overridden by a preset, overridden by the options that aren't None."""
        given = _read_preset(preset) if preset else {}
        return cls().changed(given | {name: value for name, value in options.items() if value is not None})

    def changed(self, given: Mapping[str, Any]) -> "Settings":
        known = {setting.name: setting.type for setting in fields(self)}
        values: dict[str, Any] = {}
        for typed, value in given.items():
            name = match_field(typed, known)
            if name is None:
                near = difflib.get_close_matches(typed.lower(), known, 1)
                advice = f"Did you mean {near[0]!r}?" if near else f"The settings are: {', '.join(known)}."
                raise SettingsError(f"There is no setting {typed!r}. {advice}")
            values[name] = _as_meant(value, known[name])
        return replace(self, **values)

    def stored(self) -> dict[str, Any]:
        """As JSON with no paths, and nothing that would run code when it is read back."""
        values = vars(self) | {"photos": None, "test_photos": None, "query": None}
        if self.backbone and Path(self.backbone).expanduser().is_dir():
            values["backbone"] = Path(self.backbone).name
        if self.has_custom_network:
            values["network"] = "user's own"
        return values

    @property
    def backbone_name(self) -> str:
        return self.backbone or DEFAULT_BACKBONE

    @property
    def has_custom_network(self) -> bool:
        """Whether the network comes from the user's code: a module, a function or `file.py:name`."""
        return self.network is not None and (not isinstance(self.network, str) or ":" in self.network)

    def image_sizes(self) -> list[int | None]:
        return list(self.image_size) or [None] if isinstance(self.image_size, Sequence) else [self.image_size]

    def augmentation_ranges(self) -> dict[str, tuple[float, float]]:
        """The least and the most of each kind of warp."""
        spans = {}
        for name, widest in _WIDEST_SPANS.items():
            given = str(getattr(self, name)).strip().lower()
            try:
                ends = [float(end) for end in ("0" if given == "off" else given).split("..", 1)]
            except ValueError:
                ends = [math.inf]
            if not all(abs(end) <= widest for end in ends):
                raise SettingsError(f"{name} is off, a number up to {widest} for both ways, or a range like -0.1..0.3.")
            spans[name] = (min(ends), max(ends)) if len(ends) == 2 else (-abs(ends[0]), abs(ends[0]))
        return spans

    def mirror_probability(self) -> float:
        return 0 if self.mirroring == "off" else self.mirroring

    def mirror_map(self, classes: Sequence[str]) -> list[int]:
        """For each class, the index of the class that its mirror image has, or -1 where that is unknown."""
        if not self.mirror_probability():
            return [-1] * len(classes)
        swaps = {**self.mirror_swaps, **{right: left for left, right in self.mirror_swaps.items()}}
        rules = {name: name for name in self.mirror_keeps} | swaps
        keys = (
            *NAME_NORMALISERS,
            normalise_name,
        )  # `front_left` is `front-left`, and must not be mirrored as if it were neither side
        rule_of, class_of = match_names(classes, rules, keys), match_names(rules, classes, keys)
        index = {name: position for position, name in enumerate(classes)}
        by_name = [-1] * len(classes)
        if "*" in self.mirror_keeps:
            # A numbered class says which side it shows in its display name.
            shown = zip(classes, self.display_names(classes), strict=True)
            by_name = mirror_map_from_names([f"{name} {display}" for name, display in shown], self.label or "")
        return [
            index.get(class_of.get(rules[rule_of[name]], ""), -1) if name in rule_of else by_name[position]
            for position, name in enumerate(classes)
        ]

    def display_names(self, classes: Sequence[str]) -> list[str]:
        """A table of names may have its two columns either way round."""
        swapped = {shown: name for name, shown in self.names.items()}
        names = max(self.names, swapped, key=lambda own: len(match_names(classes, own)))
        matches = match_names(classes, names)
        return [" ".join(names[matches[name]].split()) if name in matches else name for name in classes]


def _read_preset(preset: str | Path) -> dict[str, Any]:
    built_in = {path.stem: path for path in sorted(PRESETS.glob("*.toml"))}
    path = built_in.get(str(preset).lower(), Path(preset))
    if not path.is_file():
        raise SettingsError(f"No preset {str(preset)!r}. Give a TOML file or one of: {', '.join(built_in)}.")
    if path.stat().st_size > _LARGEST_PRESET:
        raise SettingsError(f"{path} is over {_LARGEST_PRESET // 2**20} MiB, which no preset is.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path} is not TOML saved as UTF-8: {error}") from error


def _as_meant(value: Any, hint: Any) -> Any:
    """One text where a list is taken, and a choice in any letter case."""
    if not isinstance(value, str):
        return value
    if hint == Sequence[str]:
        return [value]
    return normalise_case(value) if not _has_type(value, hint) and _has_type(normalise_case(value), hint) else value


def _has_type(value: Any, hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        return True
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
