"""The names in a Roboflow export, where each version of `car7.jpg` is called `car7_jpg.rf.HASH.jpg`."""

from collections.abc import Sequence

import polars as pl

from curbside.formatting import pluralise
from curbside.sources.folders import stem_of

_MOST_VERSIONS = 64
# A word or two and a counter, such as `1`, `front`, `IMG_0042` or `download-3-`: names that many photos are given.
_GENERIC = r"^\D{0,16}\d{0,6}\D?$"
_SOURCE_NAME = stem_of(pl.col("path")).str.extract(r"^(.+?)\.rf\.")


def source_stem() -> pl.Expr:
    """Each photo's file name without its suffix, as it was before any export."""
    return pl.coalesce(_without_suffix(_SOURCE_NAME), stem_of(pl.col("path")))


def source_keys(photos: pl.DataFrame, group_keys: Sequence[pl.Expr]) -> pl.Series:
    """A key that the exported versions of one source photo share. It is null for other photos."""
    return _judged(photos, group_keys)["key"]


def describe_source_names(photos: pl.DataFrame, group_keys: Sequence[pl.Expr]) -> str:
    """What to add to the description of a grouping. It says which names were not taken at their word."""
    named = _judged(photos, group_keys).drop_nulls("name")
    if named.is_empty():
        return ""
    text = ", and from the source names of a Roboflow export"
    if len(reused := named.filter(pl.col("key").ne_missing(pl.col("name")))["name"].unique().sort()):
        text += (
            f" (different photos seem to share {pluralise(len(reused), 'name')}, such as {reused[0]}: "
            "those link only a few files of one class and group)"
        )
    return text


def _judged(photos: pl.DataFrame, group_keys: Sequence[pl.Expr]) -> pl.DataFrame:
    """The source `name` of each photo, and its `key`: the name, narrowed or dropped if different photos share it."""
    if not photos["path"].str.contains(".rf.", literal=True).any():
        return photos.select(name=pl.repeat(None, pl.len(), dtype=pl.String)).with_columns(key="name")
    # A photo with a row for each of its objects counts once, under one label.
    label = pl.col("label").replace("", None).min().over("path")
    place = pl.concat_str(label, *group_keys, separator="/", ignore_nulls=True)
    named = photos.select("path", name=_SOURCE_NAME, label=label, place=place)
    generic = _without_suffix(pl.col("name")).str.contains(_GENERIC)
    reused = generic & (pl.col("label").drop_nulls().n_unique().over("name") > 1)
    named = named.with_columns(key=pl.when(reused).then(pl.format("{}/{}", "place", "name")).otherwise("name"))
    files, class_size = pl.col("path").n_unique().over("key"), pl.col("path").n_unique().over("label")
    too_common = (files > _MOST_VERSIONS) | (generic & (files > 10) & (files > class_size / 2))
    return named.select("name", key=pl.when(~too_common).then("key"))


def _without_suffix(name: pl.Expr) -> pl.Expr:
    return name.str.replace(r"(?i)_(jpe?g|png|webp|bmp|avif|heic|tiff?|ppm)$", "")
