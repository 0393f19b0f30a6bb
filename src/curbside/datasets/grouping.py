"""The choice of a rule that says which photos show one physical thing, such as a listing's car."""

import re
from dataclasses import dataclass, replace

import polars as pl

from curbside.datasets.roboflow_names import describe_source_names, stem_before_export
from curbside.names import match_names, normalise_name
from curbside.out_of_core.batches import AnyTable
from curbside.out_of_core.queries import collect_column, count_distinct, count_rows, distinct_values, has_rows
from curbside.sources.folder_names import LISTING_ID
from curbside.sources.folders import parent_folder
from curbside.sources.objects import has_repeated_paths
from curbside.sources.photo_table import FIELD_PREFIX, field_column, field_names

_ID_SUFFIX = r"(id|no|nr|number|name|key|url|uuid)?"
# This matches the normalised name of a field that identifies one physical thing.
GROUP_FIELD_NAMES = (
    rf"(listing|advert|advertisement|ad|adv|offer|lot|vin|track|tracklet){_ID_SUFFIX}"
    r"|(car|vehicle|auto|stock|item|object|group)(id|no|nr|number|uuid)"
)
_RECORDING_FIELD_NAMES = rf"(drive|sequence|seq|video|clip|trip|recording|scene|session|group){_ID_SUFFIX}"
# In a table of listings, the field `drive` says which wheels are driven, and is not a recording.
_DRIVEN_WHEELS = r"(?i)^([fra4]wd|4x[24]|front|rear|all|full)\b"
_CATEGORY_FIELDS = ("brand", "make", "manufacturer", "class", "category", "type", "view", "year")
# Folders that sort a listing's photos by view would divide the listing if they were taken for groups.
_VIEW_FOLDERS = r"(?i)(^|/)((front|rear|back|side|left|right|interior|exterior|inside|outside|other)[ _-]?)+(/|$)"
_MISSING_VALUES = ("", "na", "n/a", "nan", "none", "null", "-", "unknown")


@dataclass(frozen=True)
class Grouping:
    """A rule for grouping photos.

    `description` completes the sentence "Groups come from …". Photos that share a value of any of the `keys` are in
    one group. If `frames` is set, photos that have no key are grouped when they look like frames of one video.
    """

    description: str
    keys: tuple[pl.Expr, ...] = ()
    frames: bool = True


def choose_grouping(photos: AnyTable, requested: str | None) -> Grouping:
    """Return the grouping that `--group` requests, or else the one that the used, labelled `photos` suggest."""
    if requested == "none":
        grouping = Grouping("copies only, because --group is none", frames=False)
    elif requested == "folder" and FIELD_PREFIX + requested not in photos.collect_schema():
        grouping = Grouping("the folder that holds each photo", (parent_folder(pl.col("path")),))
    elif requested:
        column = field_column(photos, requested, "--group")
        grouping = Grouping(f"the field {column.removeprefix(FIELD_PREFIX)!r}", (pl.col(column),))
    else:
        # The evidence for a grouping is a value that different photos share, so each photo must count once.
        distinct = photos.lazy()
        if has_repeated_paths(photos):
            distinct = distinct.filter(pl.col("path").hash().is_first_distinct())
        inferred = _infer_from_fields(distinct) or _infer_from_subfolders(distinct) or _infer_from_file_names(distinct)
        grouping = inferred or Grouping("near-identical frames (inferred)")
    return replace(grouping, description=grouping.description + describe_source_names(photos, grouping.keys))


def _infer_from_fields(photos: pl.LazyFrame) -> Grouping | None:
    """Group by the fields that are named like a thing's id, or failing that, like a recording's."""
    for pattern in (GROUP_FIELD_NAMES, _RECORDING_FIELD_NAMES):
        keys = {}
        for name in field_names(photos):
            if not re.fullmatch(pattern, normalise_name(name)):
                continue
            column = FIELD_PREFIX + name
            key = pl.when(~pl.col(column).str.to_lowercase().is_in(_MISSING_VALUES)).then(column)
            values = photos.select(key).drop_nulls()
            value_count = count_distinct(values, column)
            wheel_count = count_distinct(values.filter(pl.col(column).str.contains(_DRIVEN_WHEELS)), column)
            differs_from_label = has_rows(photos.filter(pl.col(column).ne_missing(pl.col("label"))))
            if 1 < value_count < count_rows(photos) and wheel_count <= value_count / 2 and differs_from_label:
                keys[name] = key
        if keys:
            return Grouping(f"the field {' and '.join(map(repr, keys))} (inferred)", tuple(keys.values()))
    return None


def _infer_from_subfolders(photos: pl.LazyFrame) -> Grouping | None:
    """Group by the folder levels that name neither a class, a category nor a view."""
    # One class may have folders with several spellings, such as `train/Audi` and `test/audi`.
    spellings = match_names(distinct_values(photos, "class_folder"), distinct_values(photos, "label"))
    respelled = photos.select(pl.col("class_folder").replace(spellings), "label").drop_nulls("class_folder")
    folders_are_labels = any(_is_one_to_one(table, "class_folder", "label") for table in (photos, respelled))
    folders_are_few = count_distinct(photos, "class_folder") < count_rows(photos) / 30
    folders_are_categories = any(
        (normalise_name(name) in _CATEGORY_FIELDS or folders_are_few)
        and _is_one_to_one(photos, "class_folder", FIELD_PREFIX + name)
        for name in field_names(photos)
    )
    # When the label is a field, the level that looked like class folders may be the listings.
    levels = ["subfolder"] if folders_are_labels or folders_are_categories else ["class_folder", "subfolder"]
    key = pl.concat_str(levels, separator="/", ignore_nulls=True).str.replace_all(_VIEW_FOLDERS, "")
    key = key.str.strip_chars("/").replace("", None)
    if count_distinct(photos.select(key=key).drop_nulls(), "key") < (2 if folders_are_labels else 3):
        return None
    return Grouping("subfolders (inferred)", (_scope_to_source(key),))


def _infer_from_file_names(photos: pl.LazyFrame) -> Grouping | None:
    """Group by the id in file names that are an id and a counter, such as `00014_00023_00007` or `8f31c2-3`."""
    key = stem_before_export().str.extract(r"^(.+?)[ _.-]+\(?[A-Za-z]{0,5}\d+\)?$")
    named = photos.select("label", key=key).drop_nulls()
    keyed = named.select(pl.col("label", "key").hash(), has_digit=pl.col("key").str.contains(r"\d")).collect()
    if len(keyed) < count_rows(photos) / 2 or keyed["key"].is_duplicated().sum() < len(keyed) / 4:
        return None
    # `IMG_0001` and `audi_17` have a counter too, but the text before it is not an id.
    prefixes = keyed.unique("key")
    prefixes_per_class = count_distinct(keyed, "label", "key") / keyed["label"].n_unique()
    are_a_few_words = len(prefixes) < 10 and prefixes["has_digit"].sum() <= len(prefixes) / 2
    if prefixes_per_class < 2.5 or are_a_few_words:
        return None
    example = collect_column(named.head(1), "key").item()
    return Grouping(f"file names, such as {example}… (inferred)", (_scope_to_source(key),))


def _is_one_to_one(photos: pl.LazyFrame, first: str, second: str) -> bool:
    """Return whether each value of one column goes with exactly one value of the other."""
    return count_distinct(photos, first) == count_distinct(photos, second) == count_distinct(photos, first, second)


def _scope_to_source(key: pl.Expr) -> pl.Expr:
    """Prefix short keys from `--test`, whose folder `1` is not the training set's. A listing id is left as it is."""
    return pl.when(pl.col("from_test_source") & ~key.str.contains(LISTING_ID)).then("test:" + key).otherwise(key)
