"""Label Studio's exports: JSON with whole tasks, and JSON-MIN and CSV with a flat record for each annotation."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from curbside.formatting import abbreviate_list, pluralise
from curbside.sources.join import join_table_to_photos
from curbside.sources.photo_table import (
    BOX_COLUMNS,
    FIELD_PREFIX,
    IS_URL,
    IS_USED,
    LABEL_SOURCE_FIELD,
    concat_photo_tables,
    field_names,
)
from curbside.sources.readers.annotations import base, documents
from curbside.sources.readers.annotations.base import Annotations, AnnotationSource, Format
from curbside.sources.readers.annotations.label_studio_results import Answer, merge_answers, parse_record, parse_results
from curbside.sources.table_formats.cells import PHOTO_CELL_PATTERN, as_text
from curbside.sources.tables import read_table_with_notes

# A flat export has these columns beside the task's data and the controls.
_BOOKKEEPING = {"id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement"}
_PHOTO_CELL = re.compile(PHOTO_CELL_PATTERN)


class _Task(NamedTuple):
    """One photo's data, and the answers that count for it."""

    data: dict[str, Any]
    answers: list[Answer]
    is_predicted: bool = False


def _find(export: AnnotationSource) -> list[str]:
    return export.documents(_is_export, ".json", ".csv", ".tsv")


def _is_export(file: str) -> bool:
    if not file.lower().endswith(".json"):
        return {"annotation_id", "annotator"} <= set(re.findall(r"\w+", documents.peek(file).partition("\n")[0]))
    text = documents.peek(file, documents.SNIFFED_JSON_BYTES, with_end=True)
    markers = [("annotation_id", "annotator"), ("data", "result", "from_name"), ("data", "annotations", "inner_id")]
    return any(all(f'"{key}"' in text for key in keys) for keys in markers)


def _parse(files: list[str], export: AnnotationSource) -> Annotations:
    parsed = [_parse_file(file, export) for file in files]
    notes = [note for annotations in parsed for note in annotations.notes]
    table = parsed[0].table if len(parsed) == 1 else None
    return Annotations(base.annotation_rows(*(annotations.rows for annotations in parsed)), notes, table=table)


def _parse_file(file: str, export: AnnotationSource) -> Annotations:
    notes: list[str] = []
    with documents.parsing(file, "a Label Studio export"):
        if file.lower().endswith(".json"):
            records = documents.read_json(file, export.settings.encoding)
            records = [records] if isinstance(records, dict) else records
        else:
            cells, notes = read_table_with_notes(Path(file), export.settings.encoding)
            records = cells.to_dicts()
        is_flat = not all(isinstance(record.get("data"), dict) for record in records)
        tasks = _group_records(records) if is_flat else list(map(_parse_task, records))
        table, task_notes = _as_table(tasks)
    listing = None if export.given_photos is None else concat_photo_tables(export.photos.to_frame("path"))
    rows, join_notes = join_table_to_photos(table, file, export.photo_folder, export.settings, listing)
    rows = rows.filter(IS_USED).drop("status")
    exists = pl.Series(list(map(os.path.isfile, rows["path"])), dtype=pl.Boolean)
    rows = rows.with_columns(file=pl.lit(file), name="path", path=pl.when(exists | IS_URL).then("path"), reason=None)
    controls = {control for task in tasks for answer in task.answers for control in answer.class_controls}
    if is_flat:  # A single choice is plain text there, as the task's data is.
        controls = controls or set(field_names(rows)) - _BOOKKEEPING - {"listing"}
    rows, label_notes = _with_photo_label(rows, sorted(controls))
    return Annotations(rows, [*notes, *task_notes, *join_notes, *label_notes], table=table)


def _parse_task(task: dict[str, Any]) -> _Task:
    """Take the ground truth if there is one, or else what wasn't cancelled. Predictions stand in for no annotation."""
    data = {name: value for name, value in task["data"].items() if not isinstance(value, dict | list)}
    if annotations := task.get("annotations") or task.get("completions"):
        kept = [item for item in annotations if not (item.get("was_cancelled") or item.get("skipped"))]
        kept = [item for item in kept if item.get("ground_truth")] or kept
        return _Task(data, [parse_results(item["result"]) for item in kept])
    # An export may list only the ids of a task's predictions.
    latest = [item for item in task.get("predictions") or () if isinstance(item, dict)][-1:]
    return _Task(data, [parse_results(item["result"]) for item in latest], is_predicted=bool(latest))


def _group_records(records: list[dict[str, Any]]) -> list[_Task]:
    by_task = defaultdict(list)
    for record in records:
        # Ids restart in each project, and people paste several projects' exports together.
        photos = [cell for cell in record.values() if isinstance(cell, str) and _PHOTO_CELL.search(cell)]
        by_task[record.get("id"), *photos].append(record)
    return [
        _Task(
            {name: value for name, value in group[-1].items() if name in _BOOKKEEPING},
            [
                parse_record({name: cell for name, cell in record.items() if name not in _BOOKKEEPING})
                for record in group
            ],
        )
        for group in by_task.values()
    ]


def _as_table(tasks: list[_Task]) -> tuple[pl.DataFrame, list[str]]:
    """Return a table of text with a row for each region, or for a task that has none, and notes."""
    merged = [merge_answers(task.answers) for task in tasks]
    controls = {name for task in tasks for answer in task.answers for name in answer.fields}
    has_regions = any(answer.regions for task in tasks for answer in task.answers)
    controls |= {name for answer, _ in merged for _, fields in answer.regions for name in fields}
    records: list[dict[str, Any]] = []
    for task, (answer, _) in zip(tasks, merged, strict=True):
        # A value in the task's data mustn't stand in for an answer that is missing.
        record = {f"data.{name}" if name in controls else name: value for name, value in task.data.items()}
        record |= answer.fields
        if has_regions and "label" in record:
            record["photo.label"] = record.pop("label")
        if task.is_predicted:
            record[LABEL_SOURCE_FIELD] = "model"
        boxed = [record | fields | dict(zip(BOX_COLUMNS, box, strict=True)) for box, fields in answer.regions]
        records += boxed or [record]
    notes = []
    if count := sum(is_disputed for _, is_disputed in merged):
        notes.append(f"Annotators disagree about {pluralise(count, 'photo')}. What has no majority is left empty.")
    if count := sum(task.is_predicted for task in tasks):
        notes.append(f"For {pluralise(count, 'photo')} there is only a prediction, which counts as a model's label.")
    return as_text(pl.DataFrame(base.text_columns(records))), notes


def _with_photo_label(rows: pl.DataFrame, controls: list[str]) -> tuple[pl.DataFrame, list[str]]:
    """Make the photo's choice its label, if there is no label yet and only one control can be meant."""
    controls = ["choice"] if "choice" in controls else controls
    if base.LABEL in rows.columns or not controls:
        return rows, []
    if len(controls) > 1:
        return rows, [f"Choose the labels with --label: {abbreviate_list(controls)}."]
    choice = pl.col(FIELD_PREFIX + controls[0])
    has_several = choice.str.contains("|", literal=True)
    notes = [f"The labels are the values of {controls[0]!r}."]
    if count := rows.select(has_several.sum()).item():
        notes.append(f"{pluralise(count, 'photo')} with several choices got no label.")
    return rows.with_columns(pl.when(~has_several).then(choice).alias(base.LABEL)), notes


LABEL_STUDIO = Format("Label Studio", _find, _parse)
