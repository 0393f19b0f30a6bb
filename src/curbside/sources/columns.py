"""What a table's columns mean: which hold paths, boxes and a split. The rest are the user's fields."""

import re

import polars as pl

from curbside.errors import SourceError
from curbside.formatting import abbreviate_list
from curbside.names import match_field, normalise_name
from curbside.sources.folders import split_named, stem_of
from curbside.sources.photo_table import BOX_COLUMNS, FIELD_PREFIX
from curbside.sources.tables import NAMES_A_PICTURE, PICTURE_SUFFIX

_URLS = r"(?i)^\W*https?://"
# A Windows network path, as typed or with every backslash doubled, as in a Python or JSON list.
_UNC_PATH = r"^\\{4}|^\\{2}[^\\]+(/|\\[^\\])"
_PATH_NAME = r"(local)?((image|img|photo|picture|file)s?)?((file)?(path|name|url)s?|files?)?"
_CORNERS = [
    BOX_COLUMNS,
    ["xmin", "ymin", "xmax", "ymax"],
    ["roix1", "roiy1", "roix2", "roiy2"],
    ["left", "top", "right", "bottom"],
]
_CORNER_AND_SIZE = [["x", "y", "w", "h"], ["x", "y", "width", "height"], ["left", "top", "width", "height"]]


def path_columns(table: pl.DataFrame, chosen: str | None, origin: str, urls: bool = False) -> list[str]:
    """The columns that name photos: one, or a numbered run such as photo1, photo2."""
    if chosen is not None:
        if (match := match_field(chosen, table.columns)) is None:
            raise SourceError(f"{origin} has no column {chosen!r}. It has: {abbreviate_list(table.columns, 30)}.")
        return [match]
    found = []
    for column in table:
        sample = column.drop_nulls().head(1000)
        pictures = sample.str.contains(NAMES_A_PICTURE) & (sample.str.contains(_URLS) == urls)
        if pictures.sum() > len(sample) / 2 or (pictures.any() and _is_path_name(column.name)):
            found.append(column.name)
    if urls:
        # The address of the listing's own page is a URL too.
        with_suffix = [name for name in found if table[name].head(1000).str.contains(f"(?i){PICTURE_SUFFIX}").any()]
        found = (
            with_suffix
            or [name for name in found if re.search("image|img|photo|pic|thumb", normalise_name(name))]
            or found
        )
    if len({re.sub(r"\d+$", "", normalise_name(name)) for name in found}) <= 1:
        return found
    for preferred in (r".*paths?", _PATH_NAME):
        if (
            len(
                named := [
                    name for name in found if _is_path_name(name) and re.fullmatch(preferred, normalise_name(name))
                ]
            )
            == 1
        ):
            return named
    raise SourceError(
        f"{origin} names photos in several columns ({abbreviate_list(found)}). Choose one with --path-column."
    )


def _is_path_name(name: str) -> bool:
    return re.fullmatch(_PATH_NAME, normalise_name(name)) is not None


def paths_in(columns: list[str]) -> pl.Expr:
    """A row's paths as a list, from cells such as `a.jpg|b.jpg`, `a.jpg, b.jpg` or `['a.jpg', 'b.jpg']`."""
    cell = pl.concat_str(columns, separator="|", ignore_nulls=True).str.replace(r"""^\[\s*['"]|^\[\]$""", "")
    ends = rf"""(?i)({PICTURE_SUFFIX})['"]?\s*(?:[|;,\s]\s*['"]?|\]$)"""
    urls = cell.str.replace(r"""['"]\s*\]$""", "").str.replace_all(
        r"""(?i)['"]?\s*[|;,\s]\s*['"]?(https?://)""", "\x1f$1"
    )
    paths = pl.when(cell.str.contains(_URLS)).then(urls).otherwise(cell.str.replace_all(ends, "$1\x1f"))
    return paths.str.split("\x1f").list.eval(_with_slashes(pl.element()).filter(pl.element() != ""))


def _with_slashes(path: pl.Expr) -> pl.Expr:
    """Replace each run of backslashes by one slash, but keep the two that start a network path."""
    slashed = path.str.replace_all(r"\\+", "/")
    return pl.when(path.str.contains(_UNC_PATH)).then("/" + slashed).otherwise(slashed)


def described(table: pl.DataFrame) -> pl.DataFrame:
    """The table with its box and split under our names, and its other columns as fields."""
    box, box_columns = _box(table)
    fields = [pl.col(name).alias(FIELD_PREFIX + name) for name in table.columns if name not in box_columns]
    return table.select(*box, *_given_split(table), *fields)


def is_sign_benchmark(table: pl.DataFrame) -> bool:
    """The format of GTSRB's `GT-*.csv`, its Kaggle copy, and the sets that follow it."""
    return {"classid", "roix1"} <= {normalise_name(name) for name in table.columns}


def with_tracks(photos: pl.DataFrame) -> pl.DataFrame:
    """These benchmarks name a frame TRACK_FRAME, and count tracks from zero in each class."""
    sign = next(name for name in photos.columns if normalise_name(name) == normalise_name(FIELD_PREFIX + "classid"))
    track = pl.col(sign) + "/" + stem_of(pl.col("path")).str.extract(r"^(.+)_\d+$")
    return photos.with_columns(track.alias(FIELD_PREFIX + "track"))


def _box(table: pl.DataFrame) -> tuple[list[pl.Expr], list[str]]:
    by_bare = {re.sub(r"^(bbox|box)", "", normalise_name(name)): name for name in table.columns}
    for convention in _CORNERS + _CORNER_AND_SIZE:
        if all(name in by_bare for name in convention):
            columns = [by_bare[name] for name in convention]
            a, b, c, d = (pl.col(name).str.replace(",", ".").cast(pl.Float64, strict=False) for name in columns)
            corners = [a, b, c, d] if convention in _CORNERS else [a, b, a + c, b + d]
            return [corner.alias(name) for corner, name in zip(corners, BOX_COLUMNS, strict=True)], columns
    return [], []


def _given_split(table: pl.DataFrame) -> list[pl.Expr]:
    for name in table.columns:
        if normalise_name(name) in ("split", "set", "subset", "partition", "usage"):
            splits = {word: split_named(word) for word in table[name].drop_nulls().unique().head(50)}
            if "train" in splits.values() and {"test", "validation"} & set(splits.values()):
                return [pl.col(name).replace_strict(splits, default=None, return_dtype=pl.String).alias("given_split")]
    return []
