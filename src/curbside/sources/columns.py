"""Recognition of the columns of a user's table that hold paths, a box or a split. The other columns are fields."""

import re

import polars as pl

from curbside.errors import SourceError
from curbside.formatting import abbreviate_list
from curbside.names import match_field, normalise_name
from curbside.sources.folders import file_stem, parse_split_name
from curbside.sources.photo_table import BOX_COLUMNS, FIELD_PREFIX
from curbside.sources.table_formats.cells import IMAGE_SUFFIX_PATTERN, PHOTO_CELL_PATTERN

_URL_CELL = r"(?i)^\W*https?://"
# This matches a Windows network path, as typed or with every backslash doubled, as it is in a Python or JSON list.
_UNC_PATH = r"^\\{4}|^\\{2}[^\\]+(/|\\[^\\])"
_PATH_COLUMN_NAME = r"(local)?((image|img|photo|picture|file)s?)?((file)?(path|name|url)s?|files?)?"
_SPLIT_COLUMN_NAMES = ("split", "set", "subset", "partition", "usage")
_CORNER_NAMES = (
    BOX_COLUMNS,
    ["xmin", "ymin", "xmax", "ymax"],
    ["roix1", "roiy1", "roix2", "roiy2"],
    ["left", "top", "right", "bottom"],
)
_CORNER_AND_SIZE_NAMES = (["x", "y", "w", "h"], ["x", "y", "width", "height"], ["left", "top", "width", "height"])
_SAMPLED_ROWS = 1000


def path_columns(table: pl.DataFrame, requested: str | None, origin: str, urls: bool = False) -> list[str]:
    """Return the names of the columns that hold photo paths: none, one, or a numbered series such as photo1, photo2.

    `requested` is the value of `--path-column`, and `origin` names the table in errors. With `urls`, columns of URLs
    are looked for instead of local paths.
    """
    if requested is not None:
        if (match := match_field(requested, table.columns)) is None:
            raise SourceError(f"{origin} has no column {requested!r}. It has: {abbreviate_list(table.columns, 30)}.")
        return [match]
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
    before_scheme = r"""(?i)['"]?\s*[|;,\s][|\s]*['"]?(https?://)"""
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
    edges, box_names = _find_box(table)
    fields = [pl.col(name).alias(FIELD_PREFIX + name) for name in table.columns if name not in box_names]
    return table.select(*edges, *_find_given_split(table), *fields)


def _find_box(table: pl.DataFrame) -> tuple[list[pl.Expr], list[str]]:
    """Return expressions for `x1`, `y1`, `x2` and `y2`, and the columns they read. Both are empty without a box."""
    by_short_name = {re.sub(r"^(bbox|box)", "", normalise_name(name)): name for name in table.columns}
    for convention in _CORNER_NAMES + _CORNER_AND_SIZE_NAMES:
        if all(name in by_short_name for name in convention):
            names = [by_short_name[name] for name in convention]
            edges = [pl.col(name).str.replace(",", ".").cast(pl.Float64, strict=False) for name in names]
            if convention in _CORNER_AND_SIZE_NAMES:
                left, top, width, height = edges
                edges = [left, top, left + width, top + height]
            return [edge.alias(name) for edge, name in zip(edges, BOX_COLUMNS, strict=True)], names
    return [], []


def _find_given_split(table: pl.DataFrame) -> list[pl.Expr]:
    """Return a list with the expression for `given_split`, or an empty list if no column holds a split."""
    for name in table.columns:
        if normalise_name(name) in _SPLIT_COLUMN_NAMES:
            splits = {value: parse_split_name(value) for value in table[name].drop_nulls().unique().head(50)}
            if "train" in splits.values() and {"test", "validation"} & set(splits.values()):
                return [pl.col(name).replace_strict(splits, default=None, return_dtype=pl.String).alias("given_split")]
    return []


def has_gtsrb_columns(table: pl.DataFrame) -> bool:
    """Return whether a table has the format of GTSRB's `GT-*.csv`, which its Kaggle copy and other sets follow."""
    return {"classid", "roix1"} <= {normalise_name(name) for name in table.columns}


def with_gtsrb_tracks(photos: pl.DataFrame) -> pl.DataFrame:
    """Add the field `track`. GTSRB names each file TRACK_FRAME, and numbers the tracks from zero within each class."""
    class_id = next(name for name in photos.columns if normalise_name(name) == normalise_name(FIELD_PREFIX + "classid"))
    track = pl.col(class_id) + "/" + file_stem(pl.col("path")).str.extract(r"^(.+)_\d+$")
    return photos.with_columns(track.alias(FIELD_PREFIX + "track"))
