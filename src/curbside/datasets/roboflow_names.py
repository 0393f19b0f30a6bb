"""The file names of a Roboflow export, which reveal the augmented versions of one photo.

Each version of `car7.jpg` is called `car7_jpg.rf.HASH.jpg`. The text before `.rf.` is called the source name here.
"""

from collections.abc import Sequence

import polars as pl

from curbside.formatting import pluralise
from curbside.out_of_core.batches import AnyTable
from curbside.out_of_core.positions import attach_columns
from curbside.out_of_core.queries import distinct_values, has_rows
from curbside.sources.folders import file_stem

_MAX_VERSIONS = 64
_MAX_VERSIONS_OF_GENERIC_NAME = 10
# This matches a word or two and a counter, such as `1`, `front` or `IMG_0042`, which many different photos are called.
_GENERIC_NAME = r"^\D{0,16}\d{0,6}\D?$"
_SOURCE_NAME = file_stem(pl.col("path")).str.extract(r"^(.+?)\.rf\.")


def stem_before_export() -> pl.Expr:
    """Return an expression for each photo's file name without its suffix, as it was before any export."""
    return pl.coalesce(_remove_image_suffix(_SOURCE_NAME), file_stem(pl.col("path")))


def find_version_keys(photos: AnyTable, group_keys: Sequence[pl.Expr]) -> pl.Series:
    """Return an integer key for each row, which the versions of one photo share, or null if the row has none.

    The key is normally a hash of the source name. A generic name that occurs in several classes is narrowed to one
    class and group, and a name that too many files have gives no key. With no source names, the result is empty.
    """
    return _hash_names(photos.lazy(), group_keys)["key"]


def _hash_names(photos: pl.LazyFrame, group_keys: Sequence[pl.Expr]) -> pl.DataFrame:
    """Return the `key` of `find_version_keys`, and a hash of each row's source `name`."""
    if not has_rows(photos.filter(pl.col("path").str.contains(".rf.", literal=True))):
        return pl.DataFrame(schema=dict.fromkeys(["name", "key"], pl.UInt64))
    classes = distinct_values(photos, pl.col("label").replace("", None))
    names = photos.select(
        path=pl.col("path").hash(),
        name=pl.when(_SOURCE_NAME.is_not_null()).then(_SOURCE_NAME.hash()),
        is_generic=_remove_image_suffix(_SOURCE_NAME).str.contains(_GENERIC_NAME),
        label=pl.col("label").replace("", None).cast(pl.Enum(classes)).to_physical(),
        group=pl.concat_str(pl.lit(""), *group_keys, separator="/", ignore_nulls=True).hash(),
    ).collect()
    # A photo that has a row for each of its objects counts once, under one label.
    names = names.with_columns(pl.col("label").min().over("path"), is_first_row=pl.col("path").is_first_distinct())
    is_reused = pl.col("is_generic") & (pl.col("label").min().over("name") != pl.col("label").max().over("name"))
    names = names.with_columns(
        key=pl.when(is_reused).then(pl.struct("label", "group", "name").hash()).otherwise("name")
    )
    names = names.with_columns(is_first_version=pl.struct("key", "path").hash().is_first_distinct())
    versions, class_size = pl.col("is_first_version").sum().over("key"), pl.col("is_first_row").sum().over("label")
    fills_class = (versions > _MAX_VERSIONS_OF_GENERIC_NAME) & (versions > class_size / 2)
    is_too_common = (versions > _MAX_VERSIONS) | (pl.col("is_generic") & fills_class)
    return names.select("name", key=pl.when(~is_too_common).then("key"))


def describe_source_names(photos: AnyTable, group_keys: Sequence[pl.Expr]) -> str:
    """Return a clause for a grouping's description that says how source names are used, or "" if there are none."""
    names = _hash_names(photos.lazy(), group_keys)
    if names["name"].count() == 0:
        return ""
    clause = ", and from the source names of a Roboflow export"
    names = names.with_columns(is_reused=pl.col("name").is_not_null() & pl.col("key").ne_missing(pl.col("name")))
    if count := names.filter("is_reused")["name"].n_unique():
        reused = attach_columns(photos.lazy().select("path"), names.select("is_reused")).filter("is_reused")
        clause += (
            f" (different photos seem to share {pluralise(count, 'name')}, such as "
            f"{reused.select(_SOURCE_NAME.min()).collect().item()}: those link only a few files of one class and group)"
        )
    return clause


def _remove_image_suffix(name: pl.Expr) -> pl.Expr:
    return name.str.replace(r"(?i)_(jpe?g|png|webp|bmp|avif|heic|tiff?|ppm)$", "")
