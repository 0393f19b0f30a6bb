"""Finding the header among a table's rows, and naming the columns of a list that has none."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import polars as pl

from curbside.errors import SourceError
from curbside.names import normalise_name
from curbside.sources.photo_table import BOX_COLUMNS
from curbside.sources.table_formats.cells import PHOTO_CELL_PATTERN, SAMPLED_ROWS, as_text, names_photo

_ID_COLUMN_NAME = r".*(id|name|file|image|img|photo|path|key|listing|vin|stock|number|class|label)s?\d?"
_MAX_TITLES = 10


def apply_header(cells: pl.DataFrame, path: Path) -> tuple[pl.DataFrame, list[str]]:
    """Return the rows below the header, with the columns named after it, and a note if the names had to be guessed.

    Empty rows and columns are dropped.
    """
    cells = as_text(cells).filter(pl.any_horizontal(False, pl.all().is_not_null()))
    if cells.is_empty():
        raise SourceError(f"{path} is empty.")
    cells = cells.select(column.name for column in cells if column.null_count() < len(cells))
    header, first_data_row = (None, 0) if _starts_with_id_and_label(cells) else _find_header(cells)
    body = cells.slice(first_data_row)
    if header is None:
        names = _guess_column_names(body, path)
        notes = [f"{path.name} has no header, so its columns are read as: {', '.join(names)}."] if names[1:] else []
        body = body.rename(dict(zip(body.columns, names, strict=True)))
        # MXNet writes the class 2 as `2.000000`.
        return body.with_columns(pl.col("label").str.replace(r"\.0+$", "")) if "index" in names else body, notes
    if header[-1] is None and body[:, -1].null_count() > len(body) / 2:
        long_row = next(row for row in body.iter_rows() if row[-1] is not None)
        raise SourceError(
            f"{path}: the row starting {long_row[0]!r} has more cells than the header. "
            "Put quotes around text that holds the separator."
        )
    names = [name or f"column_{number}" for number, name in enumerate(header, 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise SourceError(f"{path} has two columns named {repeated[0]!r}. Rename one.")
    # The header recurs in a file that was made by concatenating several tables.
    is_header = pl.all_horizontal(
        pl.col(column).eq_missing(name) for column, name in zip(body.columns, header, strict=True)
    )
    return body.filter(~is_header).rename(dict(zip(body.columns, names, strict=True))), []


def _find_header(cells: pl.DataFrame) -> tuple[tuple[Any, ...] | None, int]:
    """Return the header among a table's first rows, or None if it has none, and the index of the first row of data."""
    rows = cells.head(SAMPLED_ROWS).rows()
    cell_counts = [sum(cell is not None for cell in row) for row in rows]
    has_photo = [any(map(names_photo, row)) for row in rows]
    candidates = range(has_photo.index(True) if any(has_photo) else len(rows))
    # A header may lack one name, such as that of a saved pandas index.
    min_cells = max(min(2, len(rows[0])), max(cell_counts) - 1)
    wide_enough = [index for index in candidates if cell_counts[index] >= min_cells]
    if not wide_enough and all(cell_counts[index] == 1 for index in candidates):
        return None, len(candidates)  # Any rows above the first photo are titles.
    if wide_enough and not any(has_photo):
        header_index = next(
            (index for index in wide_enough[:_MAX_TITLES] if not _is_title(rows[index])), wide_enough[0]
        )
    else:
        header_index = max(candidates, key=lambda index: (cell_counts[index], index))
    return rows[header_index], header_index + 1


def _is_title(row: tuple[Any, ...]) -> bool:
    """Return whether a row is a caption and its value, such as `Exported:` and a date, instead of a header."""
    cells = [cell for cell in row if cell is not None]
    if len(cells) != 2:
        return False
    is_number_or_date = re.fullmatch(r"\d[\d\W]*", cells[1]) is not None
    return (cells[0].endswith(":") and not cells[1].endswith(":")) or (is_number_or_date and row[-1] is None)


def _starts_with_id_and_label(cells: pl.DataFrame) -> bool:
    """Return whether a table has two columns, no photos, and a first row that resembles the rows below it."""
    sample = cells.head(SAMPLED_ROWS).rows()
    if cells.width != 2 or len(sample) < 2 or None in sample[0] or any(names_photo(c) for row in sample for c in row):
        return False
    (first_id, first_label), ids, labels = sample[0], cells[1:, 0], cells[1:, 1]
    if re.fullmatch(_ID_COLUMN_NAME, normalise_name(first_id)) and not re.search(r"\d", first_id):
        return False
    has_same_form = ids.head(SAMPLED_ROWS).str.replace_all(r"\d+", "0") == re.sub(r"\d+", "0", first_id)
    has_same_length = ids.head(SAMPLED_ROWS).str.len_chars() == len(first_id)
    is_like_ids = re.search(r"\d", first_id) is not None and (has_same_form.any() or has_same_length.all())
    return bool(is_like_ids or ((labels == first_label) & (ids != first_id)).any())


def _guess_column_names(body: pl.DataFrame, path: Path) -> list[str]:
    """Return names for the columns of a list of photos, of photos and labels, or of boxes before or after labels."""
    sample = body.head(SAMPLED_ROWS)
    has_photos = [column.str.contains(PHOTO_CELL_PATTERN).any() for column in sample]
    if body.width == 1:
        return ["path"]
    if has_photos == [False, True]:
        return ["id" if body[:, 0].is_unique().all() else "label", "path"]
    if body.width == 2:
        return ["path" if has_photos[0] else "id", "label"]
    if has_photos == [False, False, True] and path.suffix.lower() == ".lst":
        return ["index", "label", "path"]
    if body.width == 6 and has_photos[0]:
        if _holds_corners(body[:, 1:5]):
            return ["path", *BOX_COLUMNS, "label"]
        if _holds_corners(body[:, 2:]):
            return ["path", "label", *BOX_COLUMNS]
    raise SourceError(f"{path} has no header. Add a first row that names the columns.")


def _holds_corners(cells: pl.DataFrame) -> bool:
    x1, y1, x2, y2 = (column.cast(pl.Float64, strict=False) for column in cells)
    is_ordered = (x1 <= x2) & (y1 <= y2)
    # A row with only a path is a photo with no objects, so only filled cells are counted.
    return x1.count() > cells[:, 0].count() / 2 and is_ordered.sum() >= 0.95 * x1.count()
