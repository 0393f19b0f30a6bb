"""The file names of a Roboflow export, which reveal the augmented versions of one photo.

Each version of `car7.jpg` is called `car7_jpg.rf.HASH.jpg`. The text before `.rf.` is called the source name here.
"""

from collections.abc import Sequence

import polars as pl

from curbside.formatting import pluralise
from curbside.sources.folders import file_stem

_MAX_VERSIONS = 64
_MAX_VERSIONS_OF_GENERIC_NAME = 10
# This matches a word or two and a counter, such as `1`, `front` or `IMG_0042`, which many different photos are called.
_GENERIC_NAME = r"^\D{0,16}\d{0,6}\D?$"
_SOURCE_NAME = file_stem(pl.col("path")).str.extract(r"^(.+?)\.rf\.")


def stem_before_export() -> pl.Expr:
    """Return an expression for each photo's file name without its suffix, as it was before any export."""
    return pl.coalesce(_remove_image_suffix(_SOURCE_NAME), file_stem(pl.col("path")))


def find_version_keys(photos: pl.DataFrame, group_keys: Sequence[pl.Expr]) -> pl.DataFrame:
    """Return each row's source `name`, and a `key` that the versions of one photo share. Both may be null.

    The key is normally the name. A generic name that occurs in several classes is narrowed to one class and group,
    and a name that too many files have gives no key.
    """
    if not photos["path"].str.contains(".rf.", literal=True).any():
        return photos.select(name=pl.repeat(None, pl.len(), dtype=pl.String)).with_columns(key="name")
    # A photo that has a row for each of its objects counts once, under one label.
    label = pl.col("label").replace("", None).min().over("path")
    scope = pl.concat_str(label, *group_keys, separator="/", ignore_nulls=True)
    names = photos.select("path", name=_SOURCE_NAME, label=label, scope=scope)
    is_generic = _remove_image_suffix(pl.col("name")).str.contains(_GENERIC_NAME)
    is_reused = is_generic & (pl.col("label").drop_nulls().n_unique().over("name") > 1)
    names = names.with_columns(key=pl.when(is_reused).then(pl.format("{}/{}", "scope", "name")).otherwise("name"))
    versions, class_size = pl.col("path").n_unique().over("key"), pl.col("path").n_unique().over("label")
    fills_class = (versions > _MAX_VERSIONS_OF_GENERIC_NAME) & (versions > class_size / 2)
    is_too_common = (versions > _MAX_VERSIONS) | (is_generic & fills_class)
    return names.select("name", key=pl.when(~is_too_common).then("key"))


def describe_source_names(photos: pl.DataFrame, group_keys: Sequence[pl.Expr]) -> str:
    """Return a clause for a grouping's description that says how source names are used, or "" if there are none."""
    names = find_version_keys(photos, group_keys).drop_nulls("name")
    if names.is_empty():
        return ""
    clause = ", and from the source names of a Roboflow export"
    reused = names.filter(pl.col("key").ne_missing(pl.col("name")))["name"].unique().sort()
    if len(reused):
        clause += (
            f" (different photos seem to share {pluralise(len(reused), 'name')}, such as {reused[0]}: "
            "those link only a few files of one class and group)"
        )
    return clause


def _remove_image_suffix(name: pl.Expr) -> pl.Expr:
    return name.str.replace(r"(?i)_(jpe?g|png|webp|bmp|avif|heic|tiff?|ppm)$", "")
