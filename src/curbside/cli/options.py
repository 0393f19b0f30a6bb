"""The options that commands share. Each is named after the setting that it sets."""

import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from curbside.settings import Combine, Crop, Effort, Equalise, InputRange, Method

WorkspaceFolder = Annotated[Path, typer.Option("--workspace", "-w", metavar="DIR", help="The workspace's folder.")]
SOURCE_HELP = "A photo, a folder, an archive, or a table of paths or URLs."
ModelName = Annotated[str, typer.Argument(metavar="MODEL", help="A model's folder, or its name in the workspace.")]

Host = Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen. Any but loopback requires a token.")]
Port = Annotated[int, typer.Option(metavar="N", help="The port; 0 takes a free one.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", metavar="", help="Replace the output file even if it has been edited.")
]
Options = dict[str, Any]


def _flag(name: str) -> str:
    # A preset or an effort can turn these on, so there has to be a way to turn them off.
    flag = name.replace("_", "-")
    return f"--{flag}/--no-{flag}" if name in ("triage", "regions", "tta", "refit", "robust") else f"--{flag}"


def _panel(title: str, **options: tuple[Any, str | None, str]) -> Options:
    return {
        name: Annotated[
            kind | None,
            typer.Option(
                _flag(name), metavar=metavar, help=help, rich_help_panel=title, show_default=False, case_sensitive=False
            ),
        ]
        for name, (kind, metavar, help) in options.items()
    }


TABLES = _panel(
    "Finding photos",
    photos=(str, "DIR", "Where a table's photos are, if not beside it."),
    path_column=(str, "FIELD", "The column of paths, where a table has several."),
    pattern=(str, "TEXT", "Read fields from paths, as in '{brand}/{listing}_*.jpg'."),
    query=(str, "SQL", "The SELECT to read, where the source is a database's URL."),
    connections=(int, "N", "Downloads at once from one host. Default: 8."),
    allow_private=(bool, "", "Let URLs reach private and loopback addresses."),
)
LABEL = _panel("Labels and groups", label=(str, "FIELD", "The field to learn. Default: folder names."))
SELECTION = LABEL | _panel(
    "Labels and groups",
    group=(str, "FIELD", "The field shared by photos of one thing, or 'folder' or 'none'. Default: inferred."),
    where=(list[str], "RULE", "Use only photos with light=day, view!=rear or year>=2015. May be repeated."),
)
RULES = _panel(
    "Your own rules",
    reject=(list[str], "TEXT", "Also reject what this describes, as in 'car under a tarp'. May be repeated."),
    reject_like=(list[str], "SOURCE", "Also reject photos like these examples. May be repeated."),
    backbone=(str, "NAME|DIR", "The Hugging Face model that judges those rules."),
)
TRIAGE = (
    RULES
    | _panel(
        "Your own rules", corrections=(str, "TABLE", "Refit to these right answers, such as an edited triage CSV.")
    )
    | _panel(
        "Boxes",
        boxes=(str, "PATH", "Take boxes from a COCO file or a folder of YOLO files."),
        detector=(str, "NAME|DIR", "Take boxes from a Hugging Face detector."),
        write_boxes=(str, "PATH", "Write boxes as COCO, to a .json file, or as YOLO, to a new folder."),
    )
    | _panel(
        "Pack",
        pack=(str, "FILE.zip", "Write the usable crops with their fields, groups and split."),
        pack_size=(int, "PIXELS", "Shrink the crops to this longest side."),
        overwrite=(bool, "", "Replace an existing pack or COCO file, or a CSV that has been edited."),
    )
)
GROUP = _panel(
    "Labels and groups", group=(str, "FIELD", "Give one answer for each value of this field, or for each 'folder'.")
)
TRAINING = (
    _panel(
        "Labels and groups",
        min_class_size=(int, "N", "Drop classes with fewer photos."),
        keep_model_labels=(bool, "", "Learn model labels as stored. Use it only if their model saw no test label."),
        names=(Path, "FILE", "A table of two columns: each class and the name to show for it."),
    )
    | _panel(
        "Split",
        test=(str, "SOURCE", "Score on these photos instead of a share of the others."),
        test_photos=(str, "DIR", "Where the photos of the --test table are. Default: inferred."),
        shares=(str, "A/B/C", "Train, test and validation shares. Default: 70/20/10."),
        stratify=(list[str], "FIELD", "Also spread this field evenly. May be repeated."),
        folds=(str, "N|FIELD", "Cross-validate over N folds, or one for each value of a field."),
    )
    | _panel(
        "Training",
        preset=(str, "NAME|FILE", "cars, roads, signs, gtsrb, or a TOML file of settings."),
        effort=(Effort, None, "Trade time for accuracy. Default: standard."),
        seed=(int, "N", "The same seed gives the same result. Default: 0."),
        name=(str, "NAME", "The model's name. Default: the label's, numbered if taken."),
        overwrite=(bool, "", "Replace the model of that name."),
    )
    | _panel(
        "Network",
        method=(Method, None, "Default: chosen from the photos' size and number."),
        network=(str, "NAME", "From scratch: compact, linear, mlp, lenet, cnn, vgg, or your own net.py:MyNet."),
        width=(int, "N", "Of the first layer."),
        depth=(int, "N", "Blocks or hidden layers."),
        dropout=(float, "0..1", "Before the last layer."),
        image_size=(str, "PIXELS", "The input's side. Several, as in 32,48, make an ensemble."),
        backbone=(str, "NAME|DIR", "A Hugging Face or timm image model."),
        unfreeze=(str, "N|all", "Fine-tune the backbone's last N blocks, or all of it."),
        regions=(bool, "", "Let the head read one part of the picture. Default: if the whole does badly."),
        prompt=(str, "TEXT", "Describes a class to the backbone, as in 'a photo of a {} car.'"),
        penalty=(float, "X", "The head's regularisation. Default: chosen on held-out groups."),
    )
    | _panel(
        "Training loop",
        epochs=(int, "N", "Default: by effort."),
        batch_size=(int, "N", "Default: up to 256."),
        learning_rate=(float, "X", "Default: by network."),
        patience=(int, "EPOCHS", "Stop after this long without a gain on validation."),
        tensorboard=(bool, "", "Log to the workspace's tensorboard folder."),
        device=(str, "NAME", "auto, cpu, cuda or mps."),
    )
    | _panel(
        "Preprocessing",
        triage=(bool, "", "Learn from usable cars only, cropped. On in the cars preset."),
        crop=(Crop, None, "box learns to find the subject from the table's boxes."),
        grayscale=(bool, "", "Drop the colours."),
        equalise=(Equalise, None, "Even out the contrast."),
        input_range=(InputRange, None, "How a network from scratch gets its pixels."),
    )
    | _panel(
        "Augmentation and balancing",
        rotation=(str, "RANGE|off", "Degrees, as 10 or -5..20. Default: 12.5."),
        shift=(str, "RANGE|off", "A share of the side. Default: 0.05."),
        zoom=(str, "RANGE|off", "A share of the size. Default: 0.12."),
        shear=(str, "RANGE|off", "Degrees. Default: 5.5."),
        mirroring=(str, "0..1|off", "The chance, where the mirror map allows it. Default: 0.5."),
        robust=(bool, "", "Also learn from fog, noise, blur and more. On for compact, unless quick."),
        balance=(float, "0..1", "From every photo counting equally to every class. Default: 0.5."),
        per_cell=(int, "N", "Bring every class, or cell of --balance-by, to N training samples."),
        balance_by=(list[str], "FIELD", "A field of the cells. May be repeated."),
    )
    | _panel(
        "Ensembles",
        members=(int, "N", "Networks, each with another seed."),
        combine=(Combine, None, "Default: mean."),
        tta=(bool, "", "See each photo in several framings when predicting."),
        refit=(bool, "", "Learn from the validation photos too, once they have served."),
        per_view=(bool, "", "A network for each of triage's views."),
        pseudo=(str, "SOURCE", "Unlabelled photos to label with the model, and then learn from."),
        pseudo_above=(float, "0..1", "The least confidence for that. Default: 0.9."),
    )
)


RUN = SELECTION | TRAINING | TABLES
NAMING = {name: TRAINING[name] for name in ("name", "overwrite")}
SUGGESTING = {name: TRAINING[name] for name in ("preset", "backbone", "prompt")}


def without(options: Options, *names: str) -> Options:
    return {name: kind for name, kind in options.items() if name not in names}


def taking(options: Options) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Show Typer these options in place of a command's `**options`."""

    def extend(command: Callable[..., None]) -> Callable[..., None]:
        *own, _ = inspect.signature(command).parameters.values()
        shared = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in options.items()
        ]
        command.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        return command

    return extend


def typed(text: str) -> Any:
    """A number, a truth value or a list of numbers where the text spells one."""
    with suppress(ValueError):
        values = json.loads(f"[{text.lower()}]")
        return values[0] if len(values) == 1 else values
    return text


def parsed(options: Options) -> Options:
    """The options that were given, as the Python API takes them."""
    given = {name: value for name, value in options.items() if value not in (None, [], ())}
    for name in given.keys() & {"folds", "image_size", "unfreeze", "mirroring"}:
        given[name] = typed(given[name])
    if "shares" in given:
        try:
            given["shares"] = [float(share) for share in given["shares"].replace(",", "/").split("/")]
        except ValueError as error:
            raise typer.BadParameter("give three numbers, as in 70/20/10", param_hint="--shares") from error
    if "names" in given:
        from curbside.sources.tables import read_names

        given["names"] = read_names(given["names"])
    return given
