"""Which photos show one physical thing, and so must stay on one side of a split."""

import re
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from curbside.datasets.source_names import describe_source_names, source_keys, source_stem
from curbside.images.altered_copies import altered_pairs
from curbside.images.near_duplicates import connected_components, video_frame_pairs
from curbside.images.signature import stack_signatures
from curbside.names import natural_sort_key, normalise_name
from curbside.sources.folders import LISTING_ID, folder_of
from curbside.sources.photo_table import FIELD_PREFIX, IS_USED, SEVERAL_OBJECTS, field_column, field_names

_SUFFIX = r"(id|no|nr|number|name|key|url|uuid)?"
GROUP_FIELD_NAMES = (
    rf"(listing|advert|advertisement|ad|adv|offer|lot|vin|track|tracklet){_SUFFIX}"
    r"|(car|vehicle|auto|stock|item|object|group)(id|no|nr|number|uuid)"
)
_RECORDING_FIELDS = rf"(drive|sequence|seq|video|clip|trip|recording|scene|session|group){_SUFFIX}"
# In a table of listings, `drive` is the driven wheels.
_DRIVEN_WHEELS = r"(?i)^([fra4]wd|4x[24]|front|rear|all|full)\b"
_CATEGORY_FIELDS = {"brand", "make", "manufacturer", "class", "category", "type", "view", "year"}
# Folders that sort a listing's photos would tear it apart if they were taken for groups.
_SORTING_FOLDERS = r"(?i)(^|/)((front|rear|back|side|left|right|interior|exterior|inside|outside|other)[ _-]?)+(/|$)"
_BLANKS = ["", "na", "n/a", "nan", "none", "null", "-", "unknown"]
# Versions of one photo may join units up to this size: a share of the photos, but never under a fixed number.
_LARGEST_SHARE, _LARGEST_AT_LEAST = 0.2, 20
_LONGEST_CHAIN = 128  # photos that are taken for versions of one original by their content
PLACEHOLDER = "a placeholder: the same picture in unrelated places"


@dataclass(frozen=True)
class Grouping:
    description: str  # completes "Groups come from …"
    keys: tuple[pl.Expr, ...] = ()  # photos that share a value of any of these are one group
    frames: bool = True  # whether photos that have no key are grouped by looks


def choose_grouping(photos: pl.DataFrame, chosen: str | None) -> Grouping:
    """The grouping asked for, or else the best evidence that the labelled, used `photos` hold."""
    grouping = _asked_or_inferred(photos, chosen)
    return replace(grouping, description=grouping.description + describe_source_names(photos, grouping.keys))


def _asked_or_inferred(photos: pl.DataFrame, chosen: str | None) -> Grouping:
    if chosen == "none":
        return Grouping("copies only, because --group is none", frames=False)
    if chosen == "folder" and FIELD_PREFIX + chosen not in photos.columns:
        return Grouping("the folder that holds each photo", (folder_of(pl.col("path")),))
    if chosen:
        column = field_column(photos, chosen, "--group")
        return Grouping(f"the field {column.removeprefix(FIELD_PREFIX)!r}", (pl.col(column),))
    return (
        _by_fields(photos)
        or _by_subfolder(photos)
        or _by_file_name(photos)
        or Grouping("near-identical frames (inferred)")
    )


def _by_fields(photos: pl.DataFrame) -> Grouping | None:
    for pattern in (GROUP_FIELD_NAMES, _RECORDING_FIELDS):
        keys = {}
        for name in filter(lambda name: re.fullmatch(pattern, normalise_name(name)), field_names(photos)):
            key = pl.when(~pl.col(FIELD_PREFIX + name).str.to_lowercase().is_in(_BLANKS)).then(FIELD_PREFIX + name)
            values = photos.select(key.drop_nulls().unique()).to_series()
            wheels = values.str.contains(_DRIVEN_WHEELS).sum() > len(values) / 2
            if 1 < len(values) < len(photos) and not wheels and not photos[FIELD_PREFIX + name].equals(photos["label"]):
                keys[name] = key
        if keys:
            return Grouping(f"the field {' and '.join(map(repr, keys))} (inferred)", tuple(keys.values()))
    return None


def _by_subfolder(photos: pl.DataFrame) -> Grouping | None:
    # When the label is a field, the level that looked like classes may be the listings.
    as_label = _follows(photos, pl.col("class_folder"), pl.col("label"))
    sorts_by_field = any(
        (normalise_name(name) in _CATEGORY_FIELDS or photos[FIELD_PREFIX + name].n_unique() < len(photos) / 30)
        and _follows(photos, pl.col("class_folder"), pl.col(FIELD_PREFIX + name))
        for name in field_names(photos)
    )
    levels = ["subfolder"] if as_label or sorts_by_field else ["class_folder", "subfolder"]
    key = pl.concat_str(levels, separator="/", ignore_nulls=True).str.replace_all(_SORTING_FOLDERS, "")
    key = key.str.strip_chars("/").replace("", None)
    if photos.select(key.drop_nulls().n_unique()).item() < (2 if as_label else 3):
        return None
    return Grouping("subfolders (inferred)", (_within_source(key),))


def _by_file_name(photos: pl.DataFrame) -> Grouping | None:
    """Names such as `00014_00023_00007` or `8f31c2-3`: an id, then a counter."""
    key = source_stem().str.extract(r"^(.+?)[ _.-]+\(?[A-Za-z]{0,5}\d+\)?$")
    named = photos.select("label", key=key).drop_nulls()
    if len(named) < len(photos) / 2 or named["key"].is_duplicated().sum() < len(named) / 4:
        return None
    # `IMG_0001` and `audi_17` have a counter too, but what stands before it is no id.
    per_class = named.group_by("label").agg(pl.col("key").n_unique())["key"]
    prefixes = named["key"].unique()
    if per_class.to_numpy().mean() < 2.5 or (
        len(prefixes) < 10 and prefixes.str.contains(r"\d").sum() <= len(prefixes) / 2
    ):
        return None
    return Grouping(f"file names, such as {named['key'][0]}… (inferred)", (_within_source(key),))


def _follows(photos: pl.DataFrame, first: pl.Expr, second: pl.Expr) -> bool:
    """Whether two columns say the same thing in other words."""
    pairs = photos.select(a=first, b=second).unique()
    return len(pairs) == pairs["a"].n_unique() == pairs["b"].n_unique()


def _within_source(key: pl.Expr) -> pl.Expr:
    """Folder `1` of a separate test set is not folder `1` of the training set, but a long id is the same anywhere."""
    return pl.when(pl.col("external") & ~key.str.contains(LISTING_ID)).then("test:" + key).otherwise(key)


def find_placeholders(files: pl.DataFrame, grouping: Grouping) -> pl.Series:
    """Whether each photo is a placeholder. One "coming soon" picture would chain together every listing that has it."""
    files = files.with_columns(key=grouping.keys[0] if grouping.keys else pl.lit(None, pl.String))
    labels, groups = (pl.col(name).filter(IS_USED).drop_nulls().n_unique().over("picture") for name in ("label", "key"))
    # A table may name one file in many rows, which is then one photo, with no group that they agree on.
    in_many_listings = pl.col("key").is_null() & pl.col("reason").ne_missing(SEVERAL_OBJECTS)
    rows = pl.when(in_many_listings).then(pl.col("rows").str.count_matches(":")).fill_null(0)
    places = pl.max_horizontal(groups, rows)
    # A car that was listed again repeats its photos too, but under one label and only a few times.
    return files.select(IS_USED & ((places >= 5) | (labels >= 3) | ((places >= 3) & (labels > 1)))).to_series()


def with_split_units(photos: pl.DataFrame, grouping: Grouping) -> pl.DataFrame:
    """Add `group`, `original` and `unit`.

    A photo shares its `original` with its copies and its altered versions. A `unit` is what a split keeps together:
    a connected set of groups and originals. Versions that would make a unit huge don't join their units, and
    the split leaves them out of training instead.
    """
    photos = photos.with_row_index("row")
    links = [_sharing(photos, key) for key in grouping.keys]
    if grouping.frames:
        keyless = photos.filter(pl.all_horizontal(True, *(key.is_null() for key in grouping.keys)))
        links += [_frames(part) for part in keyless.partition_by("external")]
    copies = _sharing(photos, pl.col("picture"))
    namesakes = _sharing(photos, pl.lit(source_keys(photos, grouping.keys)))
    largest = max(_LARGEST_AT_LEAST, int(_LARGEST_SHARE * len(photos)))
    units = _joined_up_to(largest, connected_components(len(photos), *links, copies), namesakes)
    altered = _altered(photos, units)
    originals = _joined_up_to(
        min(largest, _LONGEST_CHAIN), connected_components(len(photos), copies, namesakes), altered
    )
    return photos.drop("row").with_columns(
        group=pl.Series(connected_components(len(photos), *links)),
        original=pl.Series(originals),
        unit=pl.Series(_joined_up_to(largest, units, altered[originals[altered[:, 0]] == originals[altered[:, 1]]])),
    )


def _altered(photos: pl.DataFrame, units: np.ndarray) -> np.ndarray:
    """Row pairs of altered copies. Photos that are bound to be on one side anyway aren't compared."""
    side = pl.when("external").then(None).otherwise(pl.struct(pl.lit(pl.Series(units)), "given_split").rank("dense"))
    # Sorted, so that the result doesn't depend on what the files are called.
    searched = photos.select("row", "path", "content", "picture", "signature", key=side.fill_null(0)).sort("content")
    searched = searched.unique(["picture", "key"], keep="first", maintain_order=True)
    pairs = altered_pairs(
        stack_signatures(searched["signature"].to_list()), searched["path"].to_list(), searched["key"].to_numpy()
    )
    return np.asarray(searched["row"].to_numpy()[pairs], np.int64)


def _joined_up_to(largest: int, sets: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The set of each photo once the row pairs have joined `sets` in turn, except where one would grow too large."""
    pairs = sets[pairs]
    if not len(pairs := pairs[pairs[:, 0] != pairs[:, 1]]):
        return sets
    from scipy.cluster.hierarchy import DisjointSet

    sizes, joined, accepted = np.bincount(sets), DisjointSet(np.unique(pairs).tolist()), []
    for first, second in pairs.tolist():
        size = sizes[joined[first]] + sizes[joined[second]]
        if size <= largest and joined.merge(first, second):
            sizes[joined[first]] = size
            accepted.append((first, second))
    return np.asarray(connected_components(len(sizes), np.array(accepted, np.int64).reshape(-1, 2))[sets])


def _sharing(photos: pl.DataFrame, key: pl.Expr) -> np.ndarray:
    keyed = photos.select("row", key=key).drop_nulls()
    return keyed.select("row", first=pl.col("row").first().over("key")).to_numpy().astype(np.int64)


def _frames(photos: pl.DataFrame) -> np.ndarray:
    paths = photos["path"].to_list()
    photos = photos[sorted(range(len(paths)), key=lambda at: natural_sort_key(paths[at]))]
    pairs = video_frame_pairs(stack_signatures(photos["signature"].to_list()), photos["label"].rank("dense").to_numpy())
    return np.asarray(photos["row"].to_numpy()[pairs], np.int64)
