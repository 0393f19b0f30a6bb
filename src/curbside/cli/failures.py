"""The commands that show where a model will fail, and why."""

from pathlib import Path
from typing import Annotated, Any

import typer

from curbside.cli.options import (
    RUN,
    SELECTION,
    SOURCE_HELP,
    TABLES,
    ModelName,
    Overwrite,
    WorkspaceFolder,
    parsed,
    taking,
    without,
)
from curbside.cli.session import open_workspace, output_file
from curbside.settings import DEFAULT_WORKSPACE

app = typer.Typer()

_PANEL = "Failures"
Sample = Annotated[
    int | None, typer.Option(metavar="N", help="Photos to corrupt. Default: 3,000, or 64 for a backbone.")
]


@app.command(rich_help_panel=_PANEL)
@taking(SELECTION | {"seed": RUN["seed"]} | TABLES)
def robustness(
    model: ModelName,
    source: Annotated[
        str | None, typer.Argument(metavar="SOURCE", help="Labelled photos. Default: the model's test split.")
    ] = None,
    json: Annotated[Path | None, typer.Option("--json", metavar="FILE", help="Write the figures to this file.")] = None,
    overwrite: Overwrite = False,
    sample: Sample = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    **options: Any,
) -> None:
    """Score a model in fog, at night, and under 17 other kinds of corruption."""
    from curbside.cli.output import show_report

    with open_workspace(workspace) as opened:
        output = output_file(opened, json, b'{\n  "clean":', overwrite)
        found = opened.robustness(model, source, sample=sample, **parsed(options))
        if json:
            with output as stream:
                stream.write(found.report.with_name("robustness.json").read_bytes())
        show_report(found.report, found.summary, findings=found.findings)


@app.command(rich_help_panel=_PANEL)
@taking(without(RUN, "name", "overwrite", "pseudo", "pseudo_above", "robust", "folds"))
def bias(
    source: Annotated[str, typer.Argument(metavar="SOURCE|MODEL", help=f"{SOURCE_HELP} Or a model, for its dataset.")],
    on: Annotated[str | None, typer.Option(metavar="RULE", help="Train on this slice alone, as in light=day.")] = None,
    sample: Sample = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    **options: Any,
) -> None:
    """Train plainly and robustly, and score both on photos unlike their training."""
    from curbside.cli.output import show_report

    with open_workspace(workspace) as opened:
        found = opened.bias(source, on=on, sample=sample, **parsed(options))
        show_report(found.report, found.summary, [found.table.columns, *found.table.rows()])


@app.command(rich_help_panel=_PANEL)
@taking(TABLES)
def explain(
    model: ModelName,
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE", help=SOURCE_HELP)],
    kernel: Annotated[str, typer.Option(metavar="NAME|ROWS", help="The kernel to show step by step.")] = "edges",
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    **options: Any,
) -> None:
    """Show what decided a model's answers, and what is inside it."""
    from curbside.cli.output import show_report

    with open_workspace(workspace) as opened:
        show_report(opened.explain(model, *sources, kernel=kernel, **parsed(options)).report)
