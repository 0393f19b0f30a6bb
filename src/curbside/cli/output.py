"""Printing results and writing output files. Polars is imported only on use, so that `--help` starts quickly."""

from __future__ import annotations

import os
import sys
from array import array
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from typer import echo

from curbside.formatting import format_duration, pluralise

if TYPE_CHECKING:
    import polars as pl

    from curbside import results
    from curbside.evaluation.findings import Finding
    from curbside.workspace import Workspace

_MAX_ROWS_SHOWN = 50


def show_result(result: results.Result) -> None:
    """Print a model's findings and score, and where it was saved."""
    echo(f"{result}\nModel:  {_shorten(result.model)}\nReport: {_shorten(result.report)}")


def show_plan(plan: results.Plan) -> None:
    """Print the outcome of `--dry-run`."""
    for name, size in list(plan.class_sizes.items())[:_MAX_ROWS_SHOWN]:
        echo(f"{size:>9,}  {name}")
    if len(plan.class_sizes) > _MAX_ROWS_SHOWN:
        echo(f"{'':>9}  and {pluralise(len(plan.class_sizes) - _MAX_ROWS_SHOWN, 'class')} more")
    _show_file_counts(plan.lazy_files)
    if plan.estimate is None:
        return
    echo(f"Split: about {', '.join(f'{split} {size:,}' for split, size in plan.split_sizes.items())}")
    echo(f"Groups: {plan.groups:,}" if plan.groups else "Groups: found once the photos are read")
    echo(f"Method: {plan.estimate.method}\nTime: roughly {format_duration(plan.estimate.seconds)} on this CPU")
    echo(f"Disk: roughly {plan.estimate.disk_bytes / 1e6:,.0f} MB")


def show_added(added: results.Added) -> None:
    """Print the counts of an added source, and each file that failed."""
    from curbside.out_of_core.batches import iter_batches

    _show_file_counts(added.lazy_files)
    echo(f"New or changed: {added.read:,}\nCopies: {added.copies:,}\nFields: {', '.join(added.fields) or 'none'}")
    for batch in iter_batches(added.lazy_files.filter(status="failed").select("path", "reason")):
        for path, reason in batch.iter_rows():
            echo(f"Failed: {_shorten(Path(path))}: {reason}")


def show_status(status: results.Status) -> None:
    """Print the workspace's sources and models."""
    echo("Added:" if status.sources else "Nothing added.")
    for location, photos in status.sources.items():
        echo(f"  {location}: {pluralise(photos, 'photo')}")
    echo("Models:" if status.models else "No models.")
    for name, description in status.models.items():
        echo(f"  {name}: {description}")


def show_diagnosis(diagnosis: results.Diagnosis) -> None:
    """Print each device with its checks and speeds, and then the versions, the cached models and the free disk."""
    for device in diagnosis.devices:
        echo(f"{device.name}: {device.hardware} ({device.runtime})")
        for check in device.checks:
            speed = f"{check.photos_per_second or 0:>9,.0f} photos a second"
            echo(f"  {check.network:<20}{f'FAILED: {check.problem}' if check.problem else f'ok {speed}'}")
    if diagnosis.advice:
        echo(diagnosis.advice)
    echo(f"Versions: {', '.join(f'{name} {number}' for name, number in diagnosis.versions.items() if number)}")
    if missing := [name for name, number in diagnosis.versions.items() if not number]:
        echo(f"Not installed: {', '.join(missing)}")
    echo("Cached models:" if diagnosis.cached_models else "No pretrained model is cached.")
    for name, size in diagnosis.cached_models.items():
        echo(f"  {name}: {size / 1e6:,.0f} MB")
    echo(f"Free disk: {diagnosis.free_bytes / 1e9:,.1f} GB for a workspace at {_shorten(diagnosis.workspace)}")


def show_triage(triaged: results.Triaged, file: Path | None) -> None:
    """Print the number of photos with each verdict, and where the table and the gallery are."""
    counts = triaged.counts()
    # Failures come last, and a large collection can have thousands of different messages.
    lines, others = counts.head(_MAX_ROWS_SHOWN).rows(), counts[_MAX_ROWS_SHOWN:]
    if len(others):
        lines.append(("other reasons, which the table gives", others["photos"].sum()))
    for verdict, photos in lines:
        echo(f"{photos:>10,}  {verdict}")
    echo(f"Table:   {_shorten(file or triaged.csv)}\nGallery: {_shorten(triaged.gallery)}")


def show_report(
    report: Path, summary: str = "", table: Sequence[Sequence[str]] = (), findings: Sequence[Finding] = ()
) -> None:
    """Print an aligned table, findings and a summary, followed by the report's path."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        echo("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]))
    for finding in findings:
        echo(finding)
    echo(f"{summary}\nReport: {_shorten(report)}".lstrip())


def show_preview(previewed: results.Previewed) -> None:
    """Print the cells of the balancing plan, if there is one."""
    if (cells := previewed.cells) is None:
        return show_report(previewed.report)
    more = f"and {pluralise(len(cells) - _MAX_ROWS_SHOWN, 'cell')} more" if len(cells) > _MAX_ROWS_SHOWN else ""
    rows = [list(map(str, row)) for row in cells.head(_MAX_ROWS_SHOWN).rows()]
    return show_report(previewed.report, more, [cells.columns, *rows])


def show_comparison(comparison: results.Comparison) -> None:
    """Print the table of compared models and the conclusion."""
    from curbside.report.comparison_page import comparison_rows

    cases = [f"{name}: {scores.accuracy}" for name, scores in comparison.cases.items()]
    show_report(comparison.report, "\n".join([*cases, comparison.summary]), comparison_rows(comparison.table))


def show_export(exported: results.Exported) -> None:
    """Print how well an export agrees with its model, and its size."""
    echo(f"The export gives predict's label on {exported.agreement:.2%} of {exported.checked:,} {exported.checked_on}.")
    if exported.accuracy is not None:
        echo(f"Its accuracy on them is {exported.accuracy:.2%}, and the model's is {exported.model_accuracy:.2%}.")
    echo(f"Export: {_shorten(exported.file)} ({exported.file.stat().st_size / 1e6:,.1f} MB)")


def reserve_file(
    workspace: Workspace, path: Path | None, header: bytes, overwrite: bool
) -> AbstractContextManager[BinaryIO]:
    """Check now that `path` may be replaced, and return a context that opens it. With no path, that gives stdout.

    `header` is text near the start of the file that marks an earlier output of the same command.
    """
    if path is None:
        return nullcontext(sys.stdout.buffer)
    return workspace.outputs.open(path, header, "discard" if overwrite else "refuse")


def count_predictions(batches: Iterable[pl.DataFrame], by_group: bool) -> tuple[int, str]:
    """Take all the batches. Return the number of rows with an answer, and a message that says what was classified."""
    import numpy as np

    # Only hashes are kept, in flat arrays, so that memory stays small however many photos there are.
    paths, boxes, failed = array("Q"), array("Q"), 0
    for batch in batches:
        failed += batch["error"].count()
        answered = batch.filter(batch["error"].is_null()) if batch["error"].count() else batch
        paths.frombytes(answered["path"].hash().to_numpy().tobytes())
        # A box that the model answered comes before `unsure_reason`. Any later one is only a column of the user's.
        if "x1" in batch.columns[: batch.columns.index("unsure_reason")]:
            boxes.extend(answered["path", "x1", "y1", "x2", "y2"].drop_nulls("x1").hash_rows())
    counts = pluralise(len(paths), "group") if by_group else pluralise(len(np.unique(paths)), "photo")
    if boxes:
        counts = f"{pluralise(len(np.unique(boxes)), 'box')} in {counts}"
    failures = f" {pluralise(failed, 'row')} failed: see the error column." if failed else ""
    return len(paths), f"Classified {counts}.{failures}"


def _show_file_counts(files: pl.LazyFrame) -> None:
    import polars as pl

    photos = files.filter(status="used").select(pl.col("path").hash()).collect()
    echo(f"Photos: {photos['path'].n_unique():,}")
    counts = files.remove(status="used").group_by("status", pl.col("reason").str.split(": ").list.first()).len()
    for status, reason, number in counts.sort("status", "reason").collect().iter_rows():
        echo(f"{status.capitalize()}: {number:,} ({reason})")


def _shorten(path: Path) -> str:
    return os.fspath(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
