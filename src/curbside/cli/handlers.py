"""What each command does once its arguments are parsed: call the `Workspace` method of its name, and print."""

import sys
from collections import deque
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from curbside.cli import output
from curbside.errors import NOTHING_READ, DeviceError, SourceError
from curbside.formatting import pluralise
from curbside.options import Option
from curbside.workspace import OverwriteFile, Workspace

if TYPE_CHECKING:
    from curbside.web.server import Server

CsvFile = Annotated[Path | None, Option("FILE", "The same as --output.")]
DryRun = Annotated[bool, Option(None, "Show the labels, groups, counts, time and disk space, and store nothing.")]

# An existing file is taken for an earlier output of the same command if it has that command's marker near its start.
_SUBMISSION_MARKER, _ROBUSTNESS_MARKER = b".ppm; ", b'{\n  "clean":'


def demo(workspace: Workspace, **options: Any) -> None:
    output.show_result(workspace.demo(**options))


def run(workspace: Workspace, *sources: str, dry_run: DryRun = False, **options: Any) -> None:
    if dry_run:
        options.pop("pseudo", None)
        output.show_plan(workspace.plan(*sources, **options))
    else:
        output.show_result(workspace.run(*sources, **options))


def train(workspace: Workspace, **options: Any) -> None:
    output.show_result(workspace.train(**options))


def predict(
    workspace: Workspace,
    *arguments: str,
    csv: CsvFile = None,
    submission: Annotated[bool, Option(None, "Write GTSRB's submission format instead of a CSV.")] = False,
    **options: Any,
) -> None:
    """Write the rows as they arrive from `Workspace.stream`. The options are declared on `Workspace.predict`."""
    from curbside.inference.prediction_table import Answers
    from curbside.pipelines.table_output import write_csv

    target = _output_file(csv, options)
    answers = Answers(**{column.name: options.pop(column.name) for column in fields(Answers) if column.name in options})
    if submission:
        _write_submission(workspace, target, *arguments, answers=answers, **options)
        return
    batches = workspace.stream(*arguments, answers=answers, output=target, **options)
    batches = batches if target else write_csv(batches, sys.stdout.buffer)
    answered, message = output.count_predictions(batches, "group" in options)
    workspace.progress.note(message)
    if not answered and not options.get("only_new"):
        raise SourceError(NOTHING_READ)


def _write_submission(workspace: Workspace, target: Path | None, *arguments: str, **options: Any) -> None:
    from curbside.sources.gtsrb import submission_lines

    if options.get("only_new"):
        raise typer.BadParameter("a submission needs every photo", param_hint="--only-new")
    file = output.reserve_file(workspace, target, _SUBMISSION_MARKER, options.get("overwrite", False))
    batches = (batch.drop_nulls("path") for batch in workspace.stream(*arguments, **options))
    with file as stream:
        stream.writelines(map(str.encode, submission_lines(batches)))


def _output_file(csv: Path | None, options: dict[str, Any]) -> Path | None:
    """Return the file that `--csv` or `--output` names, and remove the latter from the options."""
    if "output" not in options:
        return csv
    if csv:
        raise typer.BadParameter("give only one of --csv and --output", param_hint="--csv")
    return Path(options.pop("output"))


def evaluate(workspace: Workspace, *arguments: str, **options: Any) -> None:
    output.show_result(workspace.evaluate(*arguments, **options))


def add(workspace: Workspace, source: str, *, dry_run: DryRun = False, **options: Any) -> None:
    if dry_run:
        output.show_plan(workspace.plan_add(source, **options))
        return
    added = workspace.add(source, **options)
    output.show_added(added)
    if not added.files["status"].eq("used").any():
        raise SourceError(NOTHING_READ)


def remove(workspace: Workspace, source: str) -> None:
    typer.echo(f"Removed {pluralise(workspace.remove(source), 'photo')} from the workspace.")


def status(workspace: Workspace) -> None:
    output.show_status(workspace.status())


def doctor(workspace: Workspace, **options: Any) -> None:
    diagnosis = workspace.doctor(**options)
    output.show_diagnosis(diagnosis)
    if failed := [device.name for device in diagnosis.devices if not device.works]:
        raise DeviceError(f"{' and '.join(failed)} failed the check.")


def triage(workspace: Workspace, *sources: str, csv: CsvFile = None, **options: Any) -> None:
    target = _output_file(csv, options)
    triaged = workspace.triage(*sources, output=target, **options)
    output.show_triage(triaged, target)
    if triaged.counts()["verdict"].str.starts_with("failed: ").all() and not options.get("only_new"):
        raise SourceError(NOTHING_READ)


def thumbnails(workspace: Workspace, table: str, *, csv: CsvFile = None, **options: Any) -> None:
    from curbside.listings.thumbnails import SHOWS_CAR_COLUMN
    from curbside.out_of_core.batches import iter_batches
    from curbside.pipelines.table_output import write_csv

    target = _output_file(csv, options)
    listings = workspace.thumbnails(table, output=target, **options)
    if not target:
        deque(write_csv(iter_batches(listings), sys.stdout.buffer), maxlen=0)
    showing = listings[SHOWS_CAR_COLUMN].sum()
    workspace.progress.note(f"The thumbnail shows the car in {showing:,} of {pluralise(len(listings), 'row')}.")


def label(workspace: Workspace, *arguments: str, **options: Any) -> None:
    _serve_until_stopped(workspace.label(*arguments, **options), open_browser=True)


def task(workspace: Workspace, name: str, **options: Any) -> None:
    for class_name, description in workspace.task(name, **options).classes.items():
        typer.echo(f"{class_name}: {description}" if description else class_name)


def apply(workspace: Workspace, task: str, **options: Any) -> None:
    applied = workspace.apply(task, **options)
    typer.echo(f"Model-labelled {pluralise(applied.photos, 'photo')}.")
    if accuracy := applied.accuracy:
        typer.echo(f"At that confidence the model is right on {accuracy} of {pluralise(accuracy.n, 'held-out photo')}.")


def import_labels(workspace: Workspace, *arguments: str, **options: Any) -> None:
    typer.echo(f"Imported the labels of {pluralise(workspace.import_labels(*arguments, **options), 'photo')}.")


def export_labels(workspace: Workspace, task: str, target: str | None, **options: Any) -> None:
    if target is None:
        raise typer.BadParameter("give a CSV file or a new folder", param_hint="FILE.csv|DIR")
    typer.echo(f"Wrote {pluralise(len(workspace.export_labels(task, target, **options)), 'label')} to {target}")


def preview(workspace: Workspace, source: str, **options: Any) -> None:
    output.show_preview(workspace.preview(source, **options))


def export_dataset(workspace: Workspace, source: str, folder: str, **options: Any) -> None:
    typer.echo(f"Wrote {pluralise(len(workspace.export_dataset(source, folder, **options)), 'sample')} to {folder}")


def compare(workspace: Workspace, *models: str, **options: Any) -> None:
    output.show_comparison(workspace.compare(*models, **options))


def ensemble(workspace: Workspace, *models: str, **options: Any) -> None:
    output.show_result(workspace.ensemble(*models, **options))


def distil(workspace: Workspace, teacher: str, **options: Any) -> None:
    output.show_result(workspace.distil(teacher, **options))


def fetch(workspace: Workspace, *arguments: Any, **options: Any) -> None:
    typer.echo(workspace.fetch(*arguments, **options))


def robustness(
    workspace: Workspace,
    *arguments: str,
    json: Annotated[Path | None, Option("FILE", "Write the scores to this JSON file.")] = None,
    overwrite: OverwriteFile = False,
    **options: Any,
) -> None:
    file = output.reserve_file(workspace, json, _ROBUSTNESS_MARKER, overwrite)
    result = workspace.robustness(*arguments, **options)
    if json:
        with file as stream:
            stream.write(result.report.with_name("robustness.json").read_bytes())
    output.show_report(result.report, result.summary, findings=result.findings)


def bias(workspace: Workspace, source: str, **options: Any) -> None:
    result = workspace.bias(source, **options)
    output.show_report(result.report, result.summary, [result.table.columns, *result.table.rows()])


def explain(workspace: Workspace, *arguments: str, **options: Any) -> None:
    output.show_report(workspace.explain(*arguments, **options).report)


def export(workspace: Workspace, *arguments: str, **options: Any) -> None:
    output.show_export(workspace.export(*arguments, **options))


def serve(workspace: Workspace, model: str, **options: Any) -> None:
    _serve_until_stopped(workspace.serve(model, **options), open_browser=False)


def _serve_until_stopped(server: "Server", open_browser: bool) -> None:
    typer.echo(server.url)
    typer.echo("Press Ctrl-C to stop the server.", err=True)
    if open_browser and sys.stdout.isatty() and not server.token:
        typer.launch(server.url)
    # A request takes the GIL many times, and at the default interval would wait 5 ms for a worker thread each time.
    sys.setswitchinterval(0.001)
    with server, suppress(KeyboardInterrupt):  # Ctrl-C is the normal way to stop a server.
        server.wait()
