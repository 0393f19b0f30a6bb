"""The commands that experiment on a frozen dataset."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from curbside.cli.options import NAMING, RUN, SOURCE_HELP, ModelName, WorkspaceFolder, parsed, taking, typed, without
from curbside.cli.session import open_workspace
from curbside.settings import DATASET_SETTINGS, DEFAULT_WORKSPACE, Combine

app = typer.Typer()

_PANEL = "Experiments"
_UNNAMED = without(RUN, "name", "overwrite", "pseudo", "pseudo_above")


@app.command(rich_help_panel=_PANEL)
@taking(_UNNAMED)
def preview(
    source: Annotated[str, typer.Argument(metavar="SOURCE|MODEL", help=f"{SOURCE_HELP} Or a model, for its dataset.")],
    write: Annotated[
        Path | None, typer.Option(metavar="DIR|FILE.csv", help="Write the samples as folders or a list.")
    ] = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    **options: Any,
) -> None:
    """Show the balancing and augmentation that training would get."""
    from curbside.cli.output import show_preview

    with open_workspace(workspace) as opened:
        show_preview(opened.preview(source, write=write, **parsed(options)))


@app.command(rich_help_panel=_PANEL)
@taking(_UNNAMED)
def compare(
    models: Annotated[
        list[str],
        typer.Argument(metavar="MODEL|SOURCE", help="Saved models; or one, or a source, to sweep or study."),
    ],
    sweep: Annotated[
        list[str] | None, typer.Option(metavar="SETTING=A,B", help="Train with each value. May be repeated.")
    ] = None,
    study: Annotated[
        Literal["crop", "architecture", "views"] | None, typer.Option(help="A ready-made comparison.")
    ] = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    **options: Any,
) -> None:
    """Compare models or settings on one dataset, and say which differences are real."""
    from curbside.cli.output import show_comparison

    if any("=" not in axis for axis in sweep or []):
        raise typer.BadParameter("give a setting and its values, as in rotation=off,10,30", param_hint="--sweep")
    axes = {
        name: [typed(value.strip()) for value in values.split(",")]
        for name, _, values in (axis.partition("=") for axis in sweep or [])
    }
    with open_workspace(workspace) as opened:
        show_comparison(opened.compare(*models, sweep=axes, study=study, **parsed(options)))


@app.command(rich_help_panel=_PANEL)
@taking(NAMING)
def ensemble(
    models: Annotated[list[str], typer.Argument(metavar="MODEL", help="Saved models of one dataset.")],
    combine: Annotated[Combine, typer.Option(help="How their answers are joined.")] = "mean",
    tta: Annotated[bool, typer.Option("--tta", metavar="", help="See each photo in several framings.")] = False,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    **options: Any,
) -> None:
    """Join saved models into one."""
    from curbside.cli.output import show_result

    with open_workspace(workspace) as opened:
        show_result(opened.ensemble(*models, combine=combine, tta=tta, **parsed(options)))


@app.command(rich_help_panel=_PANEL)
@taking(without(RUN, *DATASET_SETTINGS, "test", "preset", "connections", "allow_private"))
def distil(teacher: ModelName, workspace: WorkspaceFolder = DEFAULT_WORKSPACE, **options: Any) -> None:
    """Teach one small, fast network what a large model knows."""
    from curbside.cli.output import show_result

    with open_workspace(workspace) as opened:
        show_result(opened.distil(teacher, **parsed(options)))


@app.command(rich_help_panel=_PANEL)
def fetch(
    name: Annotated[Literal["gtsrb"], typer.Argument(help="The data set.")],
    folder: Annotated[Path | None, typer.Argument(metavar="DIR", help="Default: its name, here.")] = None,
    mirror: Annotated[str | None, typer.Option(metavar="URL", help="Another place that has the same archives.")] = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
) -> None:
    """Download a benchmark's official archives, check them and unpack them."""
    with open_workspace(workspace) as opened:
        typer.echo(opened.fetch(name, folder, mirror=mirror))
