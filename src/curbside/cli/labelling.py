"""The commands about tasks and their labels."""

from pathlib import Path
from typing import Annotated, Any

import typer

from curbside.cli.options import (
    LABEL,
    SOURCE_HELP,
    SUGGESTING,
    TABLES,
    Host,
    Overwrite,
    Port,
    WorkspaceFolder,
    parsed,
    taking,
)
from curbside.cli.session import keep_serving, open_workspace
from curbside.formatting import pluralise
from curbside.settings import DEFAULT_WORKSPACE, LABELLING_PORT, LOOPBACK

app = typer.Typer()

_PANEL = "Labelling"
TaskName = Annotated[str, typer.Argument(metavar="TASK", help="The field to label: view, or any other name.")]
Classes = Annotated[str, typer.Option(metavar="A,B,C", help="Classes to add.", show_default=False)]


@app.command(rich_help_panel=_PANEL)
@taking(SUGGESTING | TABLES)
def label(
    task: TaskName,
    sources: Annotated[list[str] | None, typer.Argument(metavar="SOURCE", help="Photos to add first.")] = None,
    classes: Classes = "",
    host: Host = LOOPBACK,
    port: Port = LABELLING_PORT,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    **options: Any,
) -> None:
    """Label photos in the browser, with a model that learns as you go."""
    with open_workspace(workspace) as opened:
        server = opened.label(task, *sources or [], classes=_listed(classes), host=host, port=port, **parsed(options))
        keep_serving(server, browse=True)


@app.command(rich_help_panel=_PANEL)
def task(
    name: TaskName,
    classes: Classes = "",
    describe: Annotated[
        list[str] | None, typer.Option(metavar="CLASS=TEXT", help="Say what a class looks like. May be repeated.")
    ] = None,
    rename: Annotated[
        list[str] | None, typer.Option(metavar="OLD=NEW", help="Rename a class, or merge it into another.")
    ] = None,
    delete: Annotated[
        list[str] | None, typer.Option(metavar="CLASS", help="Delete a class and its labels. May be repeated.")
    ] = None,
    clear_model_labels: Annotated[
        bool, typer.Option("--clear-model-labels", metavar="", help="Remove the labels that a model gave.")
    ] = False,
    target: Annotated[int | None, typer.Option(metavar="N", help="Labels wanted for each class.")] = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
) -> None:
    """Make a task or change its classes, and list them."""
    described = dict.fromkeys(_listed(classes), "") | _pairs(describe, "--describe")
    with open_workspace(workspace) as opened:
        changed = opened.task(
            name,
            classes=described,
            rename=_pairs(rename, "--rename"),
            delete=delete or (),
            target=target,
            clear_model_labels=clear_model_labels,
        )
        for class_name, description in changed.classes.items():
            typer.echo(f"{class_name}: {description}" if description else class_name)


@app.command(rich_help_panel=_PANEL)
@taking(SUGGESTING)
def apply(
    task: TaskName,
    above: Annotated[float, typer.Option(metavar="0..1", help="The least confidence.")] = 0.9,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    **options: Any,
) -> None:
    """Give model labels to the photos that nobody has labelled."""
    with open_workspace(workspace) as opened:
        applied = opened.apply(task, above=above, **parsed(options))
        typer.echo(f"Model-labelled {pluralise(applied.photos, 'photo')}.")
        if accuracy := applied.accuracy:
            typer.echo(f"At that confidence it is right on {accuracy} of {pluralise(accuracy.n, 'photo')} kept apart.")


@app.command(rich_help_panel=_PANEL)
@taking(LABEL | TABLES)
def import_labels(
    task: TaskName,
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCE_HELP)],
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    **options: Any,
) -> None:
    """Take a task's labels from a table or class folders."""
    with open_workspace(workspace) as opened:
        typer.echo(
            f"Imported the labels of {pluralise(opened.import_labels(task, source, **parsed(options)), 'picture')}."
        )


@app.command(rich_help_panel=_PANEL)
def export_labels(
    task: TaskName,
    target: Annotated[Path, typer.Argument(metavar="FILE.csv|DIR", help="A CSV file, or a new folder.")],
    with_model: Annotated[bool, typer.Option("--with-model", metavar="", help="Include model labels.")] = False,
    overwrite: Overwrite = False,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
) -> None:
    """Write a task's labels as a table or as class folders."""
    with open_workspace(workspace) as opened:
        labels = opened.export_labels(task, target, with_model=with_model, overwrite=overwrite)
        typer.echo(f"Wrote {pluralise(len(labels), 'label')} to {target}")


def _listed(classes: str) -> list[str]:
    return [name for name in map(str.strip, classes.split(",")) if name]


def _pairs(given: list[str] | None, option: str) -> dict[str, str]:
    if any("=" not in pair for pair in given or []):
        raise typer.BadParameter("give a class, then =, then its new value", param_hint=option)
    return {name.strip(): value for name, _, value in (pair.partition("=") for pair in given or [])}
