"""The `curbside` program: its list of commands, and the settings that each takes."""

import gc
import sys
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout

import typer

from curbside.cli import handlers
from curbside.cli.command import Command
from curbside.parallel import process_rank
from curbside.settings import DATASET_SETTINGS, DECLARATIONS


def _all_settings_except(*excluded: str) -> list[str]:
    return [name for name, setting in DECLARATIONS.items() if setting.option.on_command_line and name not in excluded]


_SOURCE_SETTINGS = [name for name, setting in DECLARATIONS.items() if setting.option.section == "Finding photos"]
_SELECTION_SETTINGS = ["label", "group", "where", *_SOURCE_SETTINGS]
_SCORING_SETTINGS = [*_SELECTION_SETTINGS, "rename_field", "rename_value", "device"]
_EXPERIMENT_SETTINGS = _all_settings_except("pseudo_above")
_EXPORT_SETTINGS = [
    name for name in _all_settings_except("folds") if name in (*DATASET_SETTINGS, *_SCORING_SETTINGS, "seed", "crop")
]

COMMANDS = (
    Command(handlers.demo, ""),
    Command(handlers.run, "listings.csv --label brand --preset cars", _all_settings_except()),
    Command(handlers.predict, "brand new-photos/ --csv predictions.csv", [*_SOURCE_SETTINGS, "device"]),
    Command(handlers.triage, "scrape/ --csv triage.csv", [*_SELECTION_SETTINGS, "backbone", "device"]),
    Command(handlers.thumbnails, "listings.csv --csv checked.csv", [*_SOURCE_SETTINGS, "backbone", "device"]),
    Command(handlers.evaluate, "brand other-dealer.csv", _SCORING_SETTINGS),
    Command(handlers.add, "listings.csv --photos photos/", ["label", *_SOURCE_SETTINGS]),
    Command(handlers.remove, "listings.csv"),
    Command(handlers.train, "--label colour --preset cars", _all_settings_except(*_SOURCE_SETTINGS)),
    Command(handlers.status, "-w cars/"),
    Command(
        handlers.label,
        "colour photos/ --classes red,blue,white",
        ["backbone", "prompt", "device", *_SOURCE_SETTINGS],
        "Labelling",
    ),
    Command(handlers.task, "colour --rename gray=grey", panel="Labelling"),
    Command(handlers.apply, "colour --above 0.95", ["backbone", "prompt", "device"], "Labelling"),
    Command(handlers.import_labels, "colour labels.csv", ["label", *_SOURCE_SETTINGS], "Labelling"),
    Command(handlers.export_labels, "colour labels.csv", panel="Labelling"),
    Command(handlers.preview, "signs/ --per-cell 500", _EXPERIMENT_SETTINGS, "Experiments"),
    Command(handlers.compare, "signs/ --sweep rotation=off,10,30", _EXPERIMENT_SETTINGS, "Experiments"),
    Command(handlers.ensemble, "sign sign-2 --tta", panel="Experiments"),
    Command(
        handlers.distil, "brand --name small", _all_settings_except(*DATASET_SETTINGS, *_SOURCE_SETTINGS), "Experiments"
    ),
    Command(handlers.fetch, "gtsrb data/gtsrb", panel="Experiments"),
    Command(handlers.doctor, "", panel="Diagnostics"),
    Command(handlers.robustness, "sign --json robustness.json", [*_SCORING_SETTINGS, "seed"], "Diagnostics"),
    Command(
        handlers.bias,
        "frames.csv --label road --on light=day",
        _all_settings_except("pseudo_above", "robust", "folds"),
        "Diagnostics",
    ),
    Command(handlers.explain, "brand car.jpg", [*_SOURCE_SETTINGS, "device"], "Diagnostics"),
    Command(handlers.export, "brand brand.onnx", panel="Deployment"),
    Command(
        handlers.export_dataset,
        "listings.csv cars-yolo/ --label make --triage --format yolo",
        _EXPORT_SETTINGS,
        "Deployment",
    ),
    Command(handlers.serve, "brand --port 8000", panel="Deployment"),
)


def build_app(commands: Sequence[Command] = COMMANDS) -> typer.Typer:
    """Return a Typer app with these commands."""
    app = typer.Typer(
        help="From a messy pile of vehicle or road photos to a classifier whose score can be believed.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(lambda: None)  # Without a callback, Typer would run a lone command without its name.
    for command in commands:
        command.register(app)
    return app


def main() -> None:
    """Run the program."""
    # A class name that the terminal can't show is no reason to lose the result.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Collecting garbage among the libraries' own objects, as they load and at exit, takes a fifth of a short command.
    gc.set_threshold(100_000)
    # Typer builds the options of every command that it has, which would take a fifth of a short command.
    requested = [command for command in COMMANDS if command.name in sys.argv[1:2]]
    try:
        with redirect_stdout(None) if process_rank() else nullcontext():  # Under `torchrun`, only rank 0 prints.
            build_app(requested or COMMANDS)(prog_name="curbside")
    finally:
        gc.freeze()
