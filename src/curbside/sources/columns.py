"""Recognition of the columns of a user's table that hold paths, a box, one-hot classes or a split."""

import re

import polars as pl

from curbside.errors import SourceError
from curbside.formatting import abbreviate_list, pluralise
from curbside.names import match_field, normalise_name
from curbside.sources.box_columns import ColumnReading, find_box
from curbside.sources.folder_names import parse_split_name
from curbside.sources.folders import file_stem
from curbside.sources.label_fields import LABEL_NAMES
from curbside.sources.photo_table import FIELD_PREFIX
from curbside.sources.table_formats.cells import IMAGE_SUFFIX_PATTERN, PHOTO_CELL_PATTERN
from curbside.storage import REMOTE_SCHEMES

_URL_CELL = rf"(?i)^\W*(?:{REMOTE_SCHEMES})://"
# This matches a Windows network path, as typed or with every backslash doubled, as it is in a Python or JSON list.
_UNC_PATH = r"^\\{4}|^\\{2}[^\\]+(/|\\[^\\])"
_PATH_COLUMN_NAME = r"(local)?((image|img|photo|picture|file)s?)?((file)?(path|name|url)s?|files?)?"
_SPLIT_COLUMN_NAMES = ("split", "set", "subset", "partition", "usage")
_SPLIT_FLAG_NAME = r"(?:is|in|for)?(test|testing|val|valid|validation|train|training)(?:set|data|split|img|image)?"
_FLAG_VALUES = {
    **dict.fromkeys(["1", "1.0", "true", "yes", "y"], True),
    **dict.fromkeys(["0", "0.0", "false", "no", "n"], False),
}
# A one-hot table may also have a saved index and a split.
_NOT_A_CLASS = "|".join(["column1", "unnamed0", "index", *_SPLIT_COLUMN_NAMES, f"is{_SPLIT_FLAG_NAME}"])
SEVERAL_CLASSES = "its row marks several classes, and a classifier learns one for each photo"  # A value of `reason`.
_SAMPLED_ROWS = 1000
# A photo that is given several splits gets the first of these, so that a held-out photo is never trained on.
_SPLIT_PRECEDENCE = ("test", "validation", "train")
# This aggregates the `given_split` of one photo's rows.
PREVAILING_SPLIT = pl.col("given_split").cast(pl.Enum(_SPLIT_PRECEDENCE)).min().cast(pl.String)


def path_columns(table: pl.DataFrame, requested: str | None, origin: str, urls: bool = False) -> list[str]:
    """Return the names of the columns that hold photo paths: none, one, or a numbered series such as photo1, photo2.

    `requested` is the value of `--path-column`, and `origin` names the table in errors. With `urls`, columns of URLs
    are looked for instead of local paths.
    """
    if requested is not None:
        if (match := match_field(requested, table.columns)) is None:
            raise SourceError(f"{origin} has no column {requested!r}. It has: {abbreviate_list(table.columns, 30)}.")
        return [match]
    if {"path", "error"} <= set(table.columns) and {"unsure", "usable_confidence"} & set(table.columns):
        return ["path"]  # In an output of `predict` or `triage`, the user's own columns of paths are only fields.
    candidates = [column.name for column in table if _names_photos(column, urls)]
    if urls:
        candidates = _prefer_photo_urls(table, candidates)
    if len({re.sub(r"\d+$", "", normalise_name(name)) for name in candidates}) <= 1:
        return candidates
    conventional = [name for name in candidates if _is_path_column_name(name)]
    ending_in_path = [name for name in conventional if normalise_name(name).endswith(("path", "paths"))]
    for preferred in (ending_in_path, conventional):
        if len(preferred) == 1:
            return preferred
    raise SourceError(
        f"{origin} names photos in several columns ({abbreviate_list(candidates)}). Choose one with --path-column."
    )


def _names_photos(column: pl.Series, urls: bool) -> bool:
    """Return whether most of a column's cells name a photo. One cell is enough if the column's name suggests paths."""
    sample = column.drop_nulls().head(_SAMPLED_ROWS)
    matches = sample.str.contains(PHOTO_CELL_PATTERN) & (sample.str.contains(_URL_CELL) == urls)
    return matches.sum() > len(sample) / 2 or (matches.any() and _is_path_column_name(column.name))


def _prefer_photo_urls(table: pl.DataFrame, names: list[str]) -> list[str]:
    """Narrow columns of URLs to those that look like photos, because a listing's web page has a URL too."""
    sample = table.head(_SAMPLED_ROWS)
    with_image_suffix = [name for name in names if sample[name].str.contains(f"(?i){IMAGE_SUFFIX_PATTERN}").any()]
    named_like_photos = [name for name in names if re.search("image|img|photo|pic|thumb", normalise_name(name))]
    return with_image_suffix or named_like_photos or names


def _is_path_column_name(name: str) -> bool:
    """Return whether a name suggests paths. Each part of a dotted name must: `photos.url`, but not `dealer.url`."""
    return all(re.fullmatch(_PATH_COLUMN_NAME, normalise_name(part)) for part in name.split("."))


def parse_path_cells(columns: list[str]) -> pl.Expr:
    """Return an expression for each row's list of paths, from cells such as `a.jpg|b.jpg` or `['a.jpg', 'b.jpg']`."""
    cell = pl.concat_str(columns, separator="|", ignore_nulls=True).str.replace(r"""^\[\s*['"]|^\[\]$""", "")
    cell = cell.str.strip_chars("|")  # A photo object with no path leaves an empty entry.
    # A path may itself hold commas and spaces. So a cell is cut only after an image suffix or before a URL's scheme,
    # and each cut is marked with the control character \x1f.
    after_suffix = rf"""(?i)({IMAGE_SUFFIX_PATTERN})['"]?\s*(?:[|;,\s][|\s]*['"]?|\]$)"""
    before_scheme = rf"""(?i)['"]?\s*[|;,\s][|\s]*['"]?((?:{REMOTE_SCHEMES})://)"""
    marked_paths = cell.str.replace_all(after_suffix, "$1\x1f")
    marked_urls = cell.str.replace(r"""['"]\s*\]$""", "").str.replace_all(before_scheme, "\x1f$1")
    paths = pl.when(cell.str.contains(_URL_CELL)).then(marked_urls).otherwise(marked_paths).str.split("\x1f")
    return paths.list.eval(_with_forward_slashes(pl.element()).filter(pl.element() != ""))


def _with_forward_slashes(path: pl.Expr) -> pl.Expr:
    """Replace each run of backslashes by one slash, but keep the two that start a network path."""
    replaced = path.str.replace_all(r"\\+", "/")
    return pl.when(path.str.contains(_UNC_PATH)).then("/" + replaced).otherwise(replaced)


def to_photo_columns(table: pl.DataFrame) -> pl.DataFrame:
    """Convert a user's table of text to columns of the photo table: the box, `given_split` and the fields."""
    box, label, split = _interpret(table)
    fields = [pl.col(name).alias(FIELD_PREFIX + name) for name in table.columns if name not in box.names]
    return table.select(*box.expressions, *split.expressions, *label.expressions, *fields)


def describe_columns(table: pl.DataFrame, origin: str) -> list[str]:
    """Return a note on each guess that `to_photo_columns` makes about a table."""
    return [f"In {origin}, {reading.note}" for reading in _interpret(table) if reading.note]


def _interpret(table: pl.DataFrame) -> tuple[ColumnReading, ColumnReading, ColumnReading]:
    """Return how the box, a one-hot label and the split are read from a table."""
    label = _find_one_hot_label(table)
    # A one-hot class may be called `train`.
    return find_box(table), label, _find_named_split(table) or _find_split_flags(table.drop(label.names))


def _find_named_split(table: pl.DataFrame) -> ColumnReading | None:
    """Return the reading of the column that holds names of splits, or None."""
    for name in table.columns:
        if normalise_name(name) in _SPLIT_COLUMN_NAMES:
            splits = {value: parse_split_name(value) for value in table[name].drop_nulls().unique().head(50)}
            if "train" in splits.values() and {"test", "validation"} & set(splits.values()):
                split = pl.col(name).replace_strict(splits, default=None, return_dtype=pl.String)
                return ColumnReading([split.alias("given_split")], [name])
    return None


def _as_flags(column: pl.Series) -> pl.Series | None:
    """Return a column of booleans, 0s and 1s, or yeses and nos as booleans. Return None for any other column."""
    values = {cell: _FLAG_VALUES.get(cell.lower()) for cell in column.head(_SAMPLED_ROWS).drop_nulls().unique()}
    if not values or None in values.values():
        return None
    flags = column.str.to_lowercase().replace_strict(_FLAG_VALUES, default=None, return_dtype=pl.Boolean)
    return flags if flags.count() == column.count() else None


def _find_split_flags(table: pl.DataFrame) -> ColumnReading:
    """Read the split from columns of flags such as `is_test`, `is_valid` or `train`."""
    flags: dict[str, pl.Series] = {}
    for column in table:
        name = re.fullmatch(_SPLIT_FLAG_NAME, normalise_name(column.name))
        if name is None or (marked := _as_flags(column)) is None or marked.sum() in (0, len(marked)):
            continue
        split, share = parse_split_name(name[1]), marked.sum() / len(marked)
        # `is_valid` may mark the good rows instead, and `train` the photos of trains. Their shares give that away.
        is_implausible = (name[1] == "valid" and share > 0.5) or (name[0] == "train" and share < 0.5)
        if split and not is_implausible:
            flags[split] = marked.fill_null(False)
    if not flags:
        return ColumnReading()
    rest = next((split for split in ("train", "test") if split not in flags), None)
    choices = [pl.when(flags[split]).then(pl.lit(split)) for split in _SPLIT_PRECEDENCE if split in flags]
    meanings = ", ".join(f"{marked.name!r} marks the {split} photos" for split, marked in flags.items())
    note = f"{meanings}, and the others are {rest} photos." if rest else f"{meanings}."
    given_split = pl.coalesce(*choices, pl.lit(rest, pl.String)).alias("given_split")
    return ColumnReading([given_split], [marked.name for marked in flags.values()], note)


def _find_one_hot_label(table: pl.DataFrame) -> ColumnReading:
    """Read the label from a table that has only a photo's name and a column of flags for each class."""
    if table.width < 3 or any(normalise_name(name) in LABEL_NAMES for name in table.columns):
        return ColumnReading()
    names = [name for name in table.columns if not re.fullmatch(_NOT_A_CLASS, normalise_name(name))]
    flags = {name: marked.fill_null(False) for name in names if (marked := _as_flags(table[name])) is not None}
    others = [name for name in names if name not in flags]
    if len(flags) < 2 or len(others) != 1 or all(re.fullmatch(_SPLIT_FLAG_NAME, normalise_name(n)) for n in flags):
        return ColumnReading()
    flag_count = pl.DataFrame(flags).sum_horizontal()
    # Unrelated features are seldom exclusive. Roboflow's tables, which start with `filename`, may be multi-label.
    exclusive_share = (flag_count == 1).sum() / len(table)
    is_roboflow = others == ["filename"] and (exclusive_share >= 0.6 or table["filename"].str.contains(r"\.rf\.").any())
    if not is_roboflow and exclusive_share < 0.9:
        return ColumnReading()
    classes = [name for name in flags if name != "Unlabeled"]  # Roboflow marks the photos with no class in this one.
    class_count = pl.DataFrame([flags[name] for name in classes]).sum_horizontal()
    label = pl.when(class_count == 1).then(pl.coalesce(pl.when(flags[name]).then(pl.lit(name)) for name in classes))
    reason = pl.when(class_count > 1).then(pl.lit(SEVERAL_CLASSES))
    note = f"the one-hot columns are the classes: {abbreviate_list(classes)}."
    if multi_label_count := int((class_count > 1).sum()):
        note += f" Several classes are marked in {pluralise(multi_label_count, 'row')}, so those photos are excluded."
    return ColumnReading([label.alias(FIELD_PREFIX + "label"), reason.alias("reason")], list(flags), note)


def with_per_photo_fields(photos: pl.DataFrame, path_column: str) -> pl.DataFrame:
    """Give each photo from a list of photo objects its own values, such as `photos.view` beside `photos.file`.

    `photos` has a row for each photo, whose `rows` holds its position in the list and whose fields hold whole lists.
    """
    parent = path_column.rpartition(".")[0]
    siblings = [name for name in photos.columns if parent and name.startswith(f"{FIELD_PREFIX}{parent}.")]
    if not siblings:
        return photos
    row, position = pl.col("rows").str.extract(r"^(\d+)"), pl.col("rows").str.extract(r"(\d+)$").cast(pl.Int64)
    values = pl.col(siblings).str.split("|")
    # A list of another length can't be matched to the photos, and a single value belongs to them all.
    own_value = values.list.get(position, null_on_oob=True).replace("", None)
    shared_value = pl.when(values.list.len() == 1).then(pl.col(siblings))
    return photos.with_columns(pl.when(values.list.len() == pl.len().over(row)).then(own_value).otherwise(shared_value))


def has_gtsrb_columns(table: pl.DataFrame) -> bool:
    """Return whether a table has the format of GTSRB's `GT-*.csv`, which its Kaggle copy and other sets follow."""
    return {"classid", "roix1"} <= {normalise_name(name) for name in table.columns}


def with_gtsrb_tracks(photos: pl.DataFrame) -> pl.DataFrame:
    """Add the field `track`. GTSRB names each file TRACK_FRAME, and numbers the tracks from zero within each class."""
    class_id = next(name for name in photos.columns if normalise_name(name) == normalise_name(FIELD_PREFIX + "classid"))
    track = pl.col(class_id) + "/" + file_stem(pl.col("path")).str.extract(r"^(.+)_\d+$")
    return photos.with_columns(track.alias(FIELD_PREFIX + "track"))
