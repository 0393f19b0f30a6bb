"""The commands: each a thin layer over the `Workspace` method of its name.

Everything heavy is imported inside them, so that `--help` answers at once.
"""

import gc
import shutil
import sys
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from curbside.cli import experiments, failures, labelling, shipping
from curbside.cli.options import (
    GROUP,
    LABEL,
    RULES,
    RUN,
    SELECTION,
    SOURCE_HELP,
    TABLES,
    TRAINING,
    TRIAGE,
    ModelName,
    Overwrite,
    WorkspaceFolder,
    parsed,
    taking,
)
from curbside.cli.session import open_workspace, output_file
from curbside.errors import SourceError
from curbside.formatting import pluralise
from curbside.parallel import process_rank
from curbside.settings import DEFAULT_WORKSPACE

app = typer.Typer(
    help="From a messy pile of vehicle or road photos to a classifier whose score can be believed.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
SourceName = Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCE_HELP)]
CsvFile = Annotated[Path | None, typer.Option("--csv", metavar="FILE", help="Write the rows to this file.")]
DryRun = Annotated[
    bool, typer.Option("--dry-run", metavar="", help="Show labels, groups, counts, time and disk; store nothing.")
]

for area in (labelling, experiments, failures, shipping):
    app.add_typer(area.app)


def main() -> None:
    # A class name that the terminal can't show is no reason to lose the result.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Collecting garbage among the libraries' own objects, as they load and at exit, is a fifth of a short command.
    gc.set_threshold(100_000)
    try:
        with (
            redirect_stdout(None) if process_rank() else nullcontext()
        ):  # under `torchrun`, the first process speaks for all
            app(prog_name="curbside")
    finally:
        gc.freeze()


@app.command()
def demo(workspace: WorkspaceFolder = DEFAULT_WORKSPACE) -> None:
    """Try the whole pipeline on drawn road signs, with no download."""
    from curbside.cli.output import show_result

    with open_workspace(workspace) as opened:
        show_result(opened.demo())


@app.command()
@taking(RUN)
def run(
    source: SourceName, workspace: WorkspaceFolder = DEFAULT_WORKSPACE, dry_run: DryRun = False, **options: Any
) -> None:
    """Split photos, train a classifier, score it and write its report."""
    from curbside.cli.output import show_plan, show_result

    with open_workspace(workspace) as opened:
        if dry_run:
            show_plan(opened.plan(source, **parsed(options | dict.fromkeys(["name", "overwrite", "pseudo"]))))
        else:
            show_result(opened.run(source, **parsed(options)))


@app.command()
@taking(GROUP | TABLES)
def predict(
    model: ModelName,
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE", help=SOURCE_HELP)],
    csv: CsvFile = None,
    top: Annotated[int, typer.Option(metavar="K", help="Give the K likeliest classes.")] = 1,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", metavar="", help="Give every class's probability.")
    ] = False,
    unsure_below: Annotated[
        float | None, typer.Option(metavar="0..1", help="Mark answers under this confidence as unsure.")
    ] = None,
    precision: Annotated[
        float | None, typer.Option(metavar="0..1", help="Mark as unsure what it takes to be this often right.")
    ] = None,
    submission: Annotated[
        bool, typer.Option("--submission", metavar="", help="Write GTSRB's submission format instead.")
    ] = False,
    overwrite: Overwrite = False,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    **options: Any,
) -> None:
    """Classify photos with a saved model."""
    from curbside.cli.output import write_csv, write_submission
    from curbside.inference.prediction_table import Answers

    with open_workspace(workspace) as opened:
        output = output_file(opened, csv, b".ppm; " if submission else b"path,label,confidence,error", overwrite)
        shards = opened.stream(
            model, *sources, answers=Answers(top, probabilities, unsure_below, precision), **parsed(options)
        )
        with output as stream:
            if submission:
                write_submission(shards, stream)
                return
            rows, failed = write_csv(shards, stream)
        opened.progress.note(
            f"Classified {pluralise(rows - failed, 'group' if options['group'] else 'photo')}."
            + (f" {pluralise(failed, 'file')} failed: see the error column." if failed else "")
        )
        if failed == rows:
            raise SourceError("No photo could be read.")


@app.command()
@taking(TRIAGE | SELECTION | TABLES)
def triage(
    sources: Annotated[
        list[str] | None, typer.Argument(metavar="SOURCE", help=f"{SOURCE_HELP} Default: all that was added.")
    ] = None,
    csv: CsvFile = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    **options: Any,
) -> None:
    """Find each photo's car, its view, and whether it is usable."""
    from curbside.cli.output import show_triage

    with open_workspace(workspace) as opened:
        is_corrections = csv is not None and csv.resolve() == Path(options["corrections"] or "").resolve()
        overwrite = bool(options["overwrite"])
        # With a pack or a boxes file, --overwrite may be meant for that alone.
        back_up = is_corrections or (overwrite and bool(options["pack"] or options["write_boxes"]))
        output = output_file(opened, csv, b"path,usable,reason,view,x1", overwrite, back_up)
        triaged = opened.triage(*sources or [], **parsed(options))
        if csv:
            with output as stream, triaged.csv.open("rb") as written:
                shutil.copyfileobj(written, stream)
        show_triage(triaged, csv)
        if triaged.table["usable"].is_null().all():
            raise SourceError("No photo could be read.")


@app.command()
@taking(RULES | TABLES)
def thumbnails(
    table: Annotated[str, typer.Argument(metavar="TABLE", help="A scraper's table of listings.")],
    csv: CsvFile = None,
    overwrite: Overwrite = False,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    **options: Any,
) -> None:
    """Add to a table whether each listing's thumbnail shows the car, and its best photo."""
    from curbside.cli.output import write_csv
    from curbside.listings.thumbnails import SHOWS_CAR
    from curbside.sources.tables import as_text

    with open_workspace(workspace) as opened:
        output = output_file(opened, csv, b"thumbnail_shows_car,best_thumbnail", overwrite)
        listings = opened.thumbnails(table, **parsed(options))
        with output as stream:
            write_csv([as_text(listings)], stream)
        shown = listings[SHOWS_CAR].sum()
        opened.progress.note(f"The thumbnail shows the car in {shown:,} of {pluralise(len(listings), 'row')}.")


@app.command()
@taking(SELECTION | TABLES)
def evaluate(
    model: ModelName,
    source: Annotated[
        str | None, typer.Argument(metavar="SOURCE", help="Labelled photos. Default: the model's test split.")
    ] = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    **options: Any,
) -> None:
    """Score a saved model and write a report."""
    from curbside.cli.output import show_result

    with open_workspace(workspace) as opened:
        show_result(opened.evaluate(model, source, **parsed(options)))


@app.command()
@taking(LABEL | TABLES)
def add(
    source: SourceName, workspace: WorkspaceFolder = DEFAULT_WORKSPACE, dry_run: DryRun = False, **options: Any
) -> None:
    """Check a source's photos and keep them in the workspace for `train`."""
    from curbside.cli.output import show_added, show_plan

    with open_workspace(workspace) as opened:
        if dry_run:
            show_plan(opened.plan(source, **parsed(options)))
        else:
            show_added(added := opened.add(source, **parsed(options)))
            if not added.files["status"].eq("used").any():
                raise SourceError("No photo could be read.")


@app.command()
def remove(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="As `status` lists it.")],
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
) -> None:
    """Undo `add`. The files and their labels stay."""
    with open_workspace(workspace) as opened:
        typer.echo(f"Removed {pluralise(opened.remove(source), 'photo')} from the workspace.")


@app.command()
@taking(SELECTION | TRAINING)
def train(workspace: WorkspaceFolder = DEFAULT_WORKSPACE, **options: Any) -> None:
    """Like `run`, on everything that has been added."""
    from curbside.cli.output import show_result

    with open_workspace(workspace) as opened:
        show_result(opened.train(**parsed(options)))


@app.command()
def status(workspace: WorkspaceFolder = DEFAULT_WORKSPACE) -> None:
    """List the workspace's sources and models."""
    from curbside.cli.output import show_status

    with open_workspace(workspace) as opened:
        show_status(opened.status())
