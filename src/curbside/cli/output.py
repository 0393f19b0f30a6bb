"""Results on stdout."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import polars as pl
from typer import echo

from curbside.formatting import format_duration, pluralise
from curbside.results import Added, Comparison, Plan, Previewed, Result, Status, Triaged
from curbside.sources.photo_table import IS_USED
from curbside.storage import escape_for_spreadsheets

if TYPE_CHECKING:
    from curbside.evaluation.findings import Finding

_CLASSES_LISTED = 50


def show_result(result: Result) -> None:
    echo(f"{result}\nModel:  {_short(result.model)}\nReport: {_short(result.report)}")


def show_plan(plan: Plan) -> None:
    for name, size in list(plan.class_sizes.items())[:_CLASSES_LISTED]:
        echo(f"{size:>9,}  {name}")
    if len(plan.class_sizes) > _CLASSES_LISTED:
        echo(f"{'':>9}  and {pluralise(len(plan.class_sizes) - _CLASSES_LISTED, 'class')} more")
    _show_files(plan.files)
    echo(f"Groups: {plan.groups:,}" if plan.groups else "Groups: found once the photos are read")
    estimate = plan.estimate
    echo(
        f"Method: {estimate.method}\nTime: roughly {format_duration(estimate.seconds)}\nDisk: "
        f"roughly {estimate.disk_bytes / 1e6:,.0f} MB"
    )


def show_added(added: Added) -> None:
    _show_files(added.files)
    echo(f"New or changed: {added.read:,}\nCopies: {added.copies:,}\nFields: {', '.join(added.fields) or 'none'}")
    for path, reason in added.files.filter(status="failed").select("path", "reason").iter_rows():
        echo(f"Failed: {_short(Path(path))}: {reason}")


def show_status(status: Status) -> None:
    echo("Added:" if status.sources else "Nothing added.")
    for location, photos in status.sources.items():
        echo(f"  {location}: {pluralise(photos, 'photo')}")
    echo("Models:" if status.models else "No models.")
    for name, description in status.models.items():
        echo(f"  {name}: {description}")


def show_triage(triaged: Triaged, csv: Path | None) -> None:
    for name, photos in triaged.counts().iter_rows():
        echo(f"{photos:>9,}  {name}")
    echo(f"Table:   {_short(csv or triaged.csv)}\nGallery: {_short(triaged.gallery)}")


def show_report(
    report: Path, summary: str = "", table: Sequence[Sequence[str]] = (), findings: Sequence["Finding"] = ()
) -> None:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        echo("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]))
    for finding in findings:
        echo(finding)
    echo(f"{summary}\nReport: {_short(report)}".lstrip())


def show_preview(previewed: Previewed) -> None:
    if (cells := previewed.cells) is None:
        return show_report(previewed.report)
    more = f"and {pluralise(len(cells) - _CLASSES_LISTED, 'cell')} more" if len(cells) > _CLASSES_LISTED else ""
    return show_report(previewed.report, more, [cells.columns, *cells.head(_CLASSES_LISTED).cast(pl.String).rows()])


def show_comparison(comparison: Comparison) -> None:
    from curbside.report.experiments import comparison_rows

    cases = [f"{name}: {scores.accuracy}" for name, scores in comparison.cases.items()]
    show_report(comparison.report, "\n".join([*cases, comparison.summary]), comparison_rows(comparison.table))


def write_csv(shards: Iterable[pl.DataFrame], stream: BinaryIO) -> tuple[int, int]:
    """Returns the rows, and those that failed."""
    rows = failed = 0
    for shard in shards:
        stream.write(escape_for_spreadsheets(shard).write_csv(include_header=not rows, float_precision=6).encode())
        rows, failed = rows + len(shard), failed + (shard["error"].count() if "error" in shard.columns else 0)
    return rows, failed


def write_submission(shards: Iterable[pl.DataFrame], stream: BinaryIO) -> None:
    from curbside.sources.gtsrb import submission_lines

    stream.writelines(map(str.encode, submission_lines(shards)))


def _show_files(files: pl.DataFrame) -> None:
    echo(f"Photos: {len(files.filter(IS_USED)):,}")
    unused = files.filter(~IS_USED).group_by("status", pl.col("reason").str.split(": ").list.first()).len()
    for status, reason, number in unused.sort("status", "reason").iter_rows():
        echo(f"{status.capitalize()}: {number:,} ({reason})")


def _short(path: Path) -> str:
    return os.fspath(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
