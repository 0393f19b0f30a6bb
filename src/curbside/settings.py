"""Every setting of a run, declared once, and the TOML presets that change them.

The command line's options, the validation and the tables of `docs/settings.md` all come from the declarations in
`Settings`. They are checked by `curbside.options`, because importing pydantic would slow down every command's start.
"""

import difflib
import math
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from curbside.errors import SettingsError
from curbside.mirroring import mirror_map_from_names
from curbside.names import NAME_NORMALISERS, match_field, match_names, normalise_name
from curbside.options import Declaration, Option, coerce

PRESETS = Path(__file__).parent / "presets"
DEFAULT_WORKSPACE = Path("curbside-workspace")
DEFAULT_BACKBONE = "google/siglip2-base-patch16-224"
LOOPBACK, LABELLING_PORT = "127.0.0.1", 8765
SPLITS = ("train", "test", "validation")

_MAX_PRESET_BYTES = 2**22
_MAX_AUGMENTATION = {"rotation": 180, "shift": 0.5, "zoom": 0.9, "shear": 60}

_source = partial(Option, section="Finding photos", defines_dataset=True)
_labels = partial(Option, section="Labels and groups", defines_dataset=True)
_split = partial(Option, section="Split", defines_dataset=True)
_training = partial(Option, section="Training")
_network = partial(Option, section="Network")
_preprocessing = partial(Option, section="Preprocessing")
_augmentation = partial(Option, section="Augmentation and balancing")
_ensemble = partial(Option, section="Ensembles")


@dataclass(frozen=True)
class Settings:
    """The settings of a run. A value of None means that Curbside chooses it from the data."""

    photos: Annotated[str | None, _source("DIR", "The folder that holds a table's photos.", "the table's folder")] = (
        None
    )
    path_column: Annotated[str | None, _source("FIELD", "The table's column of paths or URLs.", "inferred")] = None
    pattern: Annotated[str | None, _source("TEXT", "Read fields from paths, as in '{brand}/{listing}_*.jpg'.")] = None
    encoding: Annotated[
        str | None, _source("NAME", "The encoding of a text table, such as cp1250.", "detected", defines_dataset=False)
    ] = None
    query: Annotated[str | None, _source("SQL", "The SELECT statement to run when the source is a database.")] = None
    connections: Annotated[
        int, _source("N", "The number of simultaneous downloads from one host.", limits=(1, 256), defines_dataset=False)
    ] = 8
    allow_private: Annotated[
        bool, _source(None, "Let URLs reach private and loopback addresses.", defines_dataset=False)
    ] = False

    label: Annotated[
        str | None, _labels("FIELD", "The field of labels, or a combination: brand:model.", "folder names")
    ] = None
    group: Annotated[
        str | None,
        _labels(
            "FIELD",
            "Keep photos that share this field, such as a listing id, in one split. Or 'folder', or 'none'.",
            "inferred",
        ),
    ] = None
    where: Annotated[
        Sequence[str], _labels("RULE", "Use only photos that meet a condition: light=day, view!=rear or year>=2015.")
    ] = ()
    rename_field: Annotated[
        Mapping[str, str], _labels("OLD=NEW", "Treat a field as another, as in brand=make. OLD may be 'folder'.")
    ] = field(default_factory=dict)
    rename_value: Annotated[
        Mapping[str, str], _labels("OLD=NEW", "Replace a value in every field and class folder, as in VW=Volkswagen.")
    ] = field(default_factory=dict)
    min_class_size: Annotated[int, _labels("N", "Drop classes that have fewer photos than this.")] = 1
    keep_model_labels: Annotated[
        bool, _labels(None, "Train on model labels as they are stored. Use this only if that model saw no test label.")
    ] = False
    names: Annotated[
        Mapping[str, str],
        _labels("FILE", "A table of two columns: each class and its display name.", defines_dataset=False),
    ] = field(default_factory=dict)

    test_photos: Annotated[
        str | None, _split("DIR", "The folder that holds the --test table's photos.", "inferred")
    ] = None
    shares: Annotated[
        Sequence[float], _split("A/B/C", "The sizes of the train, test and validation splits.", "70/20/10")
    ] = (70, 20, 10)
    stratify: Annotated[Sequence[str], _split("FIELD", "Stratify the split by this field as well as the label.")] = ()
    folds: Annotated[
        int | str | None, _split("N|FIELD", "Cross-validate over N folds, or over one fold for each value of a field.")
    ] = None

    effort: Annotated[Literal["quick", "standard", "best"], _training(None, "Trade time for accuracy.")] = "standard"
    seed: Annotated[int, _training("N", "The same seed gives the same result.", limits=(0, 2**32 - 1))] = 0
    epochs: Annotated[int | None, _training("N", "The number of epochs.", "set by the effort", (1, 100_000))] = None
    batch_size: Annotated[int | None, _training("N", "The photos in each step.", "up to 256", (2, 65_536))] = None
    learning_rate: Annotated[float | None, _training("X", "The peak learning rate.", "set by the network")] = None
    patience: Annotated[
        int | None,
        _training("N", "Stop after N epochs with no gain on validation, and keep the best one.", limits=(1, 100_000)),
    ] = None
    tensorboard: Annotated[bool, _training(None, "Write TensorBoard logs to tensorboard/ in the workspace.")] = False
    device: Annotated[
        str, _training("NAME", "Where networks train and run: auto, cpu, cuda (also for AMD), cuda:1 or mps.")
    ] = "auto"

    method: Annotated[
        Literal["auto", "scratch", "backbone"],
        _network(None, "Train from scratch or on a pretrained backbone. auto trains from scratch on many tiny photos."),
    ] = "auto"
    network: Annotated[
        Any,
        _network(
            "NAME",
            "The architecture to train from scratch: compact, linear, mlp, lenet, cnn, vgg, or yours: net.py:MyNet.",
            "compact",
        ),
    ] = None
    width: Annotated[int | None, _network("N", "The width of the first layer.", "set by the network", (1, 4096))] = None
    depth: Annotated[
        int | None, _network("N", "The number of blocks or hidden layers.", "set by the network", (1, 32))
    ] = None
    dropout: Annotated[
        float | None, _network("0..1", "The dropout rate before the last layer.", "set by the network", (0, 0.95))
    ] = None
    image_size: Annotated[
        int | Sequence[int] | None,
        _network(
            "PIXELS",
            "The side of the network's input. Several sizes, as in 32,48, make an ensemble.",
            "set by the effort or the backbone",
            (16, 1024),
        ),
    ] = None
    backbone: Annotated[
        str | None, _network("NAME|DIR", "A pretrained Hugging Face or timm image model, or its folder.", "SigLIP 2")
    ] = None
    unfreeze: Annotated[
        int | Literal["all"] | None,
        _network("N|all", "Fine-tune the backbone's last N blocks, or all of it.", limits=(1, 1000)),
    ] = None
    regions: Annotated[
        bool | None,
        _network(None, "Let the classifier use one region of the photo.", "tried when held-out accuracy is under 85%"),
    ] = None
    prompt: Annotated[
        str, _network("TEXT", "The text that describes a class to the backbone, with {} for the class name.")
    ] = "a photo of a {}."
    penalty: Annotated[
        float | None, _network("X", "The L2 penalty of the linear head.", "chosen on held-out groups")
    ] = None

    triage: Annotated[
        bool, _preprocessing(None, "Train only on photos that show a whole car, cropped to it.", defines_dataset=True)
    ] = False
    crop: Annotated[
        Literal["auto", "box", "off"],
        _preprocessing(None, "auto crops to the car if triage is on. box learns to crop from the table's boxes."),
    ] = "auto"
    grayscale: Annotated[bool, _preprocessing(None, "Convert the photos to grey.")] = False
    equalise: Annotated[
        Literal["off", "histogram", "clahe"], _preprocessing(None, "Equalise the contrast of each photo.")
    ] = "off"
    input_range: Annotated[
        Literal["standard", "0..1", "-1..1", "0..255", "centred"],
        _preprocessing(None, "How pixel values are scaled for a network that is trained from scratch."),
    ] = "standard"

    rotation: Annotated[float | str, _augmentation("RANGE|off", "Random rotation in degrees, as 10 or -5..20.")] = 12.5
    shift: Annotated[float | str, _augmentation("RANGE|off", "Random shift, as a fraction of the side.")] = 0.05
    zoom: Annotated[float | str, _augmentation("RANGE|off", "Random zoom, as a fraction of the size.")] = 0.12
    shear: Annotated[float | str, _augmentation("RANGE|off", "Random shear in degrees.")] = 5.5
    mirroring: Annotated[
        float | Literal["off"],
        _augmentation(
            "0..1|off",
            "The probability of a horizontal flip, for classes that the preset lets be flipped.",
            limits=(0, 1),
        ),
    ] = 0.5
    mirror_keeps: Annotated[
        Sequence[str],
        _augmentation(
            None, "The classes that mirroring doesn't change. '*' decides by their names.", on_command_line=False
        ),
    ] = ()
    mirror_swaps: Annotated[
        Mapping[str, str], _augmentation(None, "Pairs of classes that mirroring exchanges.", on_command_line=False)
    ] = field(default_factory=dict)
    robust: Annotated[
        bool | None,
        _augmentation(
            None,
            "Also train on fog, noise, blur and other corruptions.",
            "on for the compact network, unless the effort is quick",
        ),
    ] = None
    balance: Annotated[
        float, _augmentation("0..1", "At 0 every photo has equal weight, and at 1 every class has.", limits=(0, 1))
    ] = 0.5
    per_cell: Annotated[
        int | None,
        _augmentation(
            "N", "Resample each class, or each combination of --balance-by, to N samples.", limits=(1, 10_000_000)
        ),
    ] = None
    balance_by: Annotated[Sequence[str], _augmentation("FIELD", "A field whose values --per-cell balances.")] = ()

    members: Annotated[
        int | None, _ensemble("N", "Train N networks, each with another seed.", "one for each image size", (1, 64))
    ] = None
    combine: Annotated[Literal["mean", "vote"], _ensemble(None, "How the networks' predictions are combined.")] = "mean"
    tta: Annotated[
        bool | None,
        _ensemble(
            None, "Test-time augmentation: average over several crops, or the mirror image.", "on with --effort best"
        ),
    ] = None
    refit: Annotated[
        bool | None,
        _ensemble(
            None,
            "After choosing settings, retrain on the training and validation photos together.",
            "on for a linear head, and from scratch with --effort best",
        ),
    ] = None
    per_view: Annotated[bool, _ensemble(None, "Train a network for each view of the car that triage finds.")] = False
    pseudo_above: Annotated[
        float, _ensemble("0..1", "The lowest confidence at which a pseudo-label is used.", limits=(0, 1))
    ] = 0.9

    def __post_init__(self) -> None:
        for name, declaration in DECLARATIONS.items():
            declaration.validate(name, getattr(self, name))
        self.augmentation_ranges()
        shares_are_valid = len(self.shares) == 3 and all(0 < share < math.inf for share in self.shares)
        rules = {
            "shares are three positive numbers, for train, test and validation": shares_are_valid,
            "folds is a field or a number from 2 up": not isinstance(self.folds, int) or self.folds >= 2,
            "penalty is above 0": self.penalty is None or 0 < self.penalty < math.inf,
            "learning_rate is above 0": self.learning_rate is None or 0 < self.learning_rate < math.inf,
            "balance_by needs per_cell": not self.balance_by or self.per_cell is not None,
            "prompt has {} where the class name goes": "{}" in self.prompt,
        }
        for rule, holds in rules.items():
            if not holds:
                raise SettingsError(f"A setting is out of range: {rule}.")

    @classmethod
    def load(cls, preset: str | Path | None = None, **options: Any) -> "Settings":
        """Return the defaults, overridden by a preset, and then by those of the options that aren't None."""
        from_preset = _read_preset(preset) if preset else {}
        return cls().changed(from_preset | {name: value for name, value in options.items() if value is not None})

    def changed(self, changes: Mapping[str, Any]) -> "Settings":
        """Return a copy with these changes. Their names may be in any letter case, with `-` or `_`."""
        values = {}
        for spelling, value in changes.items():
            name = match_field(spelling, DECLARATIONS)
            if name is None:
                similar = difflib.get_close_matches(spelling.lower(), DECLARATIONS, 1)
                advice = f"Did you mean {similar[0]!r}?" if similar else f"The settings are: {', '.join(DECLARATIONS)}."
                raise SettingsError(f"There is no setting {spelling!r}. {advice}")
            values[name] = coerce(value, DECLARATIONS[name].hint)
        return replace(self, **values)

    def stored(self) -> dict[str, Any]:
        """Return the settings as a saved model keeps them: without this machine's paths and device, or any code."""
        values = vars(self) | {"photos": None, "test_photos": None, "query": None, "device": "auto"}
        if self.backbone and Path(self.backbone).expanduser().is_dir():
            values["backbone"] = Path(self.backbone).name
        if self.has_custom_network:
            values["network"] = "user's own"
        return values

    @property
    def backbone_name(self) -> str:
        """The backbone that the user named, or the default one."""
        return self.backbone or DEFAULT_BACKBONE

    @property
    def has_custom_network(self) -> bool:
        """Whether the network comes from the user's code: a module, a function or `file.py:name`."""
        return self.network is not None and (not isinstance(self.network, str) or ":" in self.network)

    def image_sizes(self) -> list[int | None]:
        """Return `image_size` as a list, which is `[None]` if no size was given."""
        return list(self.image_size) or [None] if isinstance(self.image_size, Sequence) else [self.image_size]

    def augmentation_ranges(self) -> dict[str, tuple[float, float]]:
        """Return the lowest and highest rotation, shift, zoom and shear."""
        ranges = {}
        for name, limit in _MAX_AUGMENTATION.items():
            text = str(getattr(self, name)).strip().lower()
            try:
                ends = [float(end) for end in ("0" if text == "off" else text).split("..", 1)]
            except ValueError:
                ends = [math.inf]
            if not all(abs(end) <= limit for end in ends):
                raise SettingsError(f"{name} is off, a number up to {limit} for both ways, or a range like -0.1..0.3.")
            ranges[name] = (min(ends), max(ends)) if len(ends) == 2 else (-abs(ends[0]), abs(ends[0]))
        return ranges

    def mirror_probability(self) -> float:
        """Return `mirroring` as a number."""
        return 0 if self.mirroring == "off" else self.mirroring

    def mirror_map(self, classes: Sequence[str]) -> list[int]:
        """Return, for each class, the index of its mirror image's class, or -1 where that is unknown."""
        mirrored = [-1] * len(classes)
        if not self.mirror_probability():
            return mirrored
        if "*" in self.mirror_keeps:
            # A numbered class says which side it shows in its display name.
            names = map(" ".join, zip(classes, self.display_names(classes), strict=True))
            mirrored = mirror_map_from_names(list(names), self.label or "")
        reversed_swaps = {right: left for left, right in self.mirror_swaps.items()}
        rules = {name: name for name in self.mirror_keeps} | dict(self.mirror_swaps) | reversed_swaps
        # Punctuation is ignored, or `front_left` would miss the rule for `front-left` and be mirrored wrongly.
        normalisers = (*NAME_NORMALISERS, normalise_name)
        rule_for, class_for = match_names(classes, rules, normalisers), match_names(rules, classes, normalisers)
        indices = {name: index for index, name in enumerate(classes)}
        for name, rule in rule_for.items():
            mirrored[indices[name]] = indices.get(class_for.get(rules[rule], ""), -1)
        return mirrored

    def display_names(self, classes: Sequence[str]) -> list[str]:
        """Return each class's display name. The table of names may have its two columns in either order."""
        swapped = {display_name: name for name, display_name in self.names.items()}
        names = max(self.names, swapped, key=lambda table: len(match_names(classes, table)))
        matches = match_names(classes, names)
        return [" ".join(names[matches[name]].split()) if name in matches else name for name in classes]


DECLARATIONS = {
    setting.name: Declaration.parse(setting.type, setting.default if setting.default_factory is MISSING else {})
    for setting in fields(Settings)
}
DATASET_SETTINGS = tuple(name for name, setting in DECLARATIONS.items() if setting.option.defines_dataset)


def _read_preset(preset: str | Path) -> dict[str, Any]:
    built_in = {path.stem: path for path in sorted(PRESETS.glob("*.toml"))}
    path = built_in.get(str(preset).lower(), Path(preset))
    if not path.is_file():
        raise SettingsError(f"No preset {str(preset)!r}. Give a TOML file or one of: {', '.join(built_in)}.")
    if path.stat().st_size > _MAX_PRESET_BYTES:
        raise SettingsError(f"{path} is over {_MAX_PRESET_BYTES // 2**20} MiB, the limit for a preset.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path} is not TOML saved as UTF-8: {error}") from error
