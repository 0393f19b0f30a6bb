"""The choice of the column, and of the part of the photos' paths, by which a table without paths is joined to photos.

Small numbers match one another by chance: row counters, years and prices match numbered photos and shard folders. So
every pairing is scored on its evidence, and the choice is refused if two pairings fit or if the best one fits badly.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import polars as pl

from curbside.errors import SourceError
from curbside.formatting import abbreviate_list
from curbside.names import match_field, normalise_name
from curbside.out_of_core.text_columns import DictionaryEncoded, dictionary_encode, select_in_batches
from curbside.sources.columns import to_photo_columns
from curbside.sources.folders import file_stem, with_pattern_fields
from curbside.sources.name_collisions import (
    KeyedPhotos,
    Sharing,
    describe_ambiguity,
    normalise_ids,
    resolve_name_collisions,
)
from curbside.sources.photo_table import BOX_COLUMNS, FIELD_PREFIX
from curbside.storage import relative_to

# These match normalised column names.
_PHOTO_ID_NAME = r"(image|img|photo|picture|pic|file|frame)(id|name|no|nr|number|key)?"
ID_NAME = (
    rf"{_PHOTO_ID_NAME}|id|key|uuid"
    r"|(listing|advert|ad|offer|lot|stock|vin|car|vehicle|item|folder|track)(id|no|nr|number|key)?"
)
_INDEX_NAME = r"(unnamed|column|level|indexlevel)?\d*|index|idx|i|n|row(id|no|nr|num|number|index)?|counter"
_ATTRIBUTE_NAME = r".*(year|price|cost|zip|postcode|postal|mileage|odometer|class|label|categor|target|shard|batch).*"
_SMALL_NUMBER_OR_YEAR = r"^(19|20)?\d{1,2}$"
_MOST = 0.8
_COMPETING_SCORE = 2 / 3  # A join that scores this share of the best join's score fits too.
_INEXACT_WEIGHT = 0.6  # This is below `_COMPETING_SCORE`, so an exact match beats one that reads `007` as `7`.
_MIN_SCATTERED_FOLDERS = 10


class NoPhotosInTableError(SourceError):
    """A table holds no photo paths, and none of its columns matches the photos' names well."""


class _Rank(IntEnum):
    """How likely a column is to be the id, before its coverage is considered."""

    DECOY = 0  # It holds numbers, and is named like a row index or an attribute.
    NEUTRAL = 1
    NAMED_LIKE_ID = 2
    DISTINCTIVE = 3  # Its values can't have matched by chance.
    NAMED_IN_PATTERN = 4


@dataclass(frozen=True)
class _PathPart:
    """One part of the photos' paths that may hold an id."""

    description: str
    pattern: str  # This is the value of --pattern that selects the part, with `{}` in place of the column's name.
    paths: pl.DataFrame  # It has each photo's `path`, and any other column that `ids` reads.
    ids: pl.Expr
    parents: pl.Expr  # This gives the folders above the id.
    field: str | None = None  # This is the field of --pattern that the part comes from.

    @cached_property
    def keys(self) -> pl.Series:
        """The distinct ids, normalised."""
        return normalise_ids(select_in_batches(self.paths, self.ids.unique())).unique().drop_nulls()

    @cached_property
    def _sets(self) -> DictionaryEncoded:
        return dictionary_encode(self.paths, self.parents + "/" + self.ids)

    @property
    def set_of_each_photo(self) -> pl.Series:
        """Each photo's `set` in `photos`, or null if it has no id."""
        return self._sets.codes

    @cached_property
    def photos(self) -> pl.DataFrame:
        """A row for each `set` of photos with one `id` and `parent`, such as a listing's, and its `key` and `count`."""
        names = pl.first().str.extract_groups(r"(?s)^(?<parent>.*)/(?<id>[^/]*)$").struct.unnest()
        sets = self._sets.values.to_frame().select(names).with_row_index("set")
        counts = np.bincount(self._sets.codes.drop_nulls().to_numpy(), minlength=len(sets))
        return sets.with_columns(key=normalise_ids(sets["id"]), count=pl.Series(counts))

    @cached_property
    def is_counter(self) -> bool:
        """Whether the photos or folders are numbered from about zero."""
        return is_counter(self.keys)

    @cached_property
    def sharing(self) -> Sharing:
        """Where photos that have the same id in different folders are taken to show the same thing."""
        if self.pattern.startswith("*/"):
            return Sharing.ANYWHERE
        if self.is_counter:
            return Sharing.WITHIN_A_SPLIT if "/" in self.pattern.split("{}")[0] else Sharing.NOWHERE
        # A few photos may have been copied into two splits. If many whole names recur, then the names restart.
        names_recur = self.pattern == "{}" and len(self.keys) < 0.9 * len(self.paths)
        return Sharing.WITHIN_A_SPLIT if names_recur else Sharing.ANYWHERE


@dataclass(frozen=True)
class IdMatch:
    """One possible join of a table's column to one part of the photos' paths, with its evidence."""

    column: str
    part: _PathPart
    keyed: KeyedPhotos
    rank: _Rank
    row_share: float  # This is the share of the table's ids that have a photo.
    photo_count: int
    exact_share: float
    uniqueness: float
    counts_rows: bool
    fits: bool

    @property
    def is_by_file_name(self) -> bool:
        """Whether an id is a photo's whole file name, instead of a listing's id."""
        return self.part.field is None and self.part.pattern == "{}"

    @property
    def score(self) -> float:
        """The harmonic mean of the coverage in both directions, reduced for repeated ids and inexact matches."""
        photo_share = self.photo_count / len(self.part.paths)
        coverage = 2 * self.row_share * photo_share / (self.row_share + photo_share)
        return coverage * self.uniqueness * (_INEXACT_WEIGHT + (1 - _INEXACT_WEIGHT) * self.exact_share)

    def describe(self) -> str:
        """Return the join and its figures, for a note or an error."""
        exactness = "" if self.exact_share == 1 else ", ignoring case and leading zeros"
        repeats = "" if self.uniqueness == 1 else f", and {1 - self.uniqueness:.0%} of the rows repeat an id"
        return (
            f"the column {self.column!r} and {self.part.description} ({self.row_share:.0%} of the ids match "
            f"{self.photo_count:,} of {len(self.part.paths):,} photos{exactness}{repeats})"
        )

    def as_option(self, prefix: str = "") -> str:
        """Return the option that selects this join."""
        return f"--pattern '{prefix}{self.part.pattern.replace('{}', '{' + self.column + '}')}'"

    def rows_by_photo(self) -> pl.Series:
        """Return for each photo the number of the first row that describes it, or null."""
        rows = self.keyed.row_keys.to_frame("key").with_row_index("row").unique("key", keep="first")
        matched = self.keyed.photos.join(rows, on="key")
        rows_by_set = pl.repeat(None, len(self.part.photos), dtype=pl.UInt32, eager=True)
        return rows_by_set.scatter(matched["set"], matched["row"]).gather(self.part.set_of_each_photo)


def choose_id_match(table: pl.DataFrame, origin: str, paths: pl.Series, folder: Path, pattern: str | None) -> IdMatch:
    """Return the one join that fits a table and the photos at `paths`, which lie below `folder`.

    Raise `NoPhotosInTableError` if none fits, and `SourceError` if several do.
    """
    box_edges = to_photo_columns(table).select(pl.selectors.by_name(BOX_COLUMNS, require_all=False))
    keys = {
        column.name: normalise_ids(column.unique())
        for column in table
        # Most columns repeat a few values, and are passed over quickly. An id repeats once for each box or folder.
        if column.n_unique() > len(column) / 10 or _is_named(column.name, ID_NAME)
    }
    parts: list[_PathPart] = []
    pairs = set()  # These are the columns and parts that have a key in common.
    for part in _iter_path_parts(paths, folder, pattern) if keys else []:
        if names := [name for name in keys if part.keys.is_in(keys[name].implode()).any()]:
            pairs |= {(name, len(parts)) for name in names}
            parts.append(part)
    score = cache(lambda name, index: _score_match(table, box_edges, name, parts[index], origin, folder))

    def rank_matches(indices: Sequence[int]) -> list[IdMatch]:
        candidates = (score(name, index) for name in keys for index in indices if (name, index) in pairs)
        return sorted(filter(None, candidates), key=lambda match: (match.rank, match.score), reverse=True)

    # A join to counters, such as the names 01.jpg to 19.jpg in every listing, is the dearest to score, and it can't
    # compete with a distinctive one.
    matches = rank_matches([index for index, part in enumerate(parts) if part.field or not part.is_counter])
    if not any(match.fits and match.rank >= _Rank.DISTINCTIVE for match in matches):
        matches = rank_matches(range(len(parts)))
    # A weak match still outranks a decoy, so that a decoy is never chosen just because many photos are missing.
    plausible = [match for match in matches if match.fits or (match.rank > _Rank.DECOY and match.row_share >= 0.25)]
    if not matches:
        raise NoPhotosInTableError(
            f"No column of {origin} ({abbreviate_list(table.columns)}) holds photo paths, or matches the names of the "
            f"folders or photos in {folder}. Say where the photos are with --photos, and how they are named with "
            "--pattern."
        )
    top = (plausible or matches)[0]
    leaders = [match for match in plausible if match.rank == top.rank and match.score >= _COMPETING_SCORE * top.score]
    best = next((match for match in leaders if match.fits and not match.keyed.ambiguous_folders), top)
    if best.keyed.ambiguous_folders and best.row_share >= 0.5:
        raise SourceError(
            f"The ids in the column {best.column!r} of {origin} {describe_ambiguity(best.keyed, folder)} If an id "
            f"means the same thing in every folder, say so with {best.as_option('*/')}."
        )
    if not best.fits or best.keyed.ambiguous_folders:
        raise NoPhotosInTableError(
            f"{origin} fits the photos in {folder} badly, and may match them only by chance. The best join is by "
            f"{best.describe()}. If it is right, confirm it with {best.as_option()}. Otherwise, say where the photos "
            "are with --photos."
        )
    if conflict := next((match for match in matches if _is_competing(best, match) and _disagree(best, match)), None):
        raise SourceError(
            f"{origin} can be joined to the photos in two ways that label them differently: by {best.describe()}, or "
            f"by {conflict.describe()}. Choose with {best.as_option()} or {conflict.as_option()}."
        )
    return best


def _is_competing(best: IdMatch, other: IdMatch) -> bool:
    """Return whether another join fits about as well as the best one."""
    if other is best or other.keyed.ambiguous_folders:
        return False
    # A row counter must match wholly to be chosen, but a few missing photos are no reason to prefer an unknown column.
    may_be_the_id = other.counts_rows and not _is_named(best.column, ID_NAME)
    if not (other.fits or may_be_the_id):
        return False
    if other.rank != best.rank:
        # A column's name decides against a row counter, but not against other numbers that match as well.
        is_close = (best.rank, other.rank) == (_Rank.NAMED_LIKE_ID, _Rank.NEUTRAL) and not other.counts_rows
        return is_close and other.score >= best.score
    # The ids of a table that covers few photos may also match shard folders, which hold all the photos.
    matches_as_many_rows = other.row_share >= best.row_share and other.exact_share >= best.exact_share
    is_partial_table = other.is_by_file_name and matches_as_many_rows and other.keyed.notes == best.keyed.notes
    return is_partial_table or other.score >= _COMPETING_SCORE * best.score


def _disagree(first: IdMatch, second: IdMatch) -> bool:
    """Return whether two joins give a photo different rows, or use different columns for wholly different photos."""
    differs = (first.rows_by_photo() != second.rows_by_photo()).drop_nulls()
    return first.column != second.column if differs.is_empty() else differs.any()


def _score_match(
    table: pl.DataFrame, box_edges: pl.DataFrame, name: str, part: _PathPart, origin: str, folder: Path
) -> IdMatch | None:
    """Return the join of one column to one part of the paths, or None if the column can't be the id."""
    ids = table[name]
    keyed = resolve_name_collisions(_with_exact_keys_first(ids, part.photos), table, origin, folder, part.sharing)
    row_keys = keyed.row_keys.drop_nulls()
    matched = keyed.photos.filter(pl.col("key").is_in(row_keys.implode()))
    if matched.is_empty():
        return None
    uniqueness = pl.DataFrame([keyed.row_keys.alias("key"), *box_edges]).drop_nulls("key").n_unique() / len(row_keys)
    if uniqueness <= 0.5 and not _is_named(name, ID_NAME):
        return None
    photo_count = _count_photos(matched)
    row_share, photo_share = matched["key"].n_unique() / row_keys.n_unique(), photo_count / _count_photos(keyed.photos)
    may_be_chance = part.is_counter or is_counter(ids) or matched["id"].str.contains(_SMALL_NUMBER_OR_YEAR).all()
    rank = _rank_column(ids, part, may_be_chance or uniqueness < _MOST)
    exact_share = _count_photos(matched.filter(pl.col("id").is_in(ids.implode()))) / photo_count
    counts_rows = _counts_rows(ids)
    if rank == _Rank.NAMED_IN_PATTERN:
        fits = True
    elif uniqueness <= 0.5 or (counts_rows and rank == _Rank.NEUTRAL and _has_other_id(table, name, _PHOTO_ID_NAME)):
        fits = False
    elif rank == _Rank.DECOY or (counts_rows and not _is_named(name, ID_NAME)):
        fits = not _has_other_id(table, name, ID_NAME) and min(row_share, photo_share) >= (1 if counts_rows else _MOST)
    elif may_be_chance:
        fits = _numbers_fit(ids, part, matched, row_share, photo_share, exact_share)
    else:
        fits = max(row_share, photo_share) >= 0.5
    if uniqueness <= 0.5 and part.field:
        rank = min(rank, _Rank.NAMED_LIKE_ID)  # A pattern may name both the id and a field that many rows share.
    return IdMatch(name, part, keyed, rank, row_share, photo_count, exact_share, uniqueness, counts_rows, fits)


def _count_photos(sets: pl.DataFrame) -> int:
    return int(sets["count"].sum())


def _rank_column(ids: pl.Series, part: _PathPart, may_be_chance: bool) -> _Rank:
    if part.field and (part.field == ids.name or match_field(part.field, [ids.name])):
        return _Rank.NAMED_IN_PATTERN
    if _is_named(ids.name, f"{_INDEX_NAME}|{_ATTRIBUTE_NAME}") and ids.str.contains(r"^[\d.]+$").all():
        return _Rank.DECOY
    if not may_be_chance:
        return _Rank.DISTINCTIVE
    # An `id` that counts the rows may be only the key of a database, beside the column that names the photos.
    is_id = _is_named(ids.name, _PHOTO_ID_NAME if _counts_rows(ids) else ID_NAME)
    return _Rank.NAMED_LIKE_ID if is_id else _Rank.NEUTRAL


def _numbers_fit(
    ids: pl.Series, part: _PathPart, matched: pl.DataFrame, row_share: float, photo_share: float, exact_share: float
) -> bool:
    """Return whether a join by numbers that might match by chance covers enough of one side to be believed."""
    if _is_off_by_one(ids, part.keys):
        return False
    if row_share >= _MOST or (row_share >= 0.5 and photo_share >= _MOST and exact_share >= 0.5):
        return True
    # The table is larger than the set of photos. A few folders, or folders numbered in turn, may be shards or years.
    numbers = _numbers_in(matched["id"])
    is_scattered = len(numbers) >= _MIN_SCATTERED_FOLDERS and numbers[-1] - numbers[0] >= 2 * len(numbers)
    is_in_file_name = "/" not in part.pattern.split("{}")[1]
    names_one_photo_each = is_in_file_name and matched["key"].n_unique() == _count_photos(matched)
    return photo_share >= _MOST and _is_named(ids.name, ID_NAME) and (names_one_photo_each or is_scattered)


def _with_exact_keys_first(ids: pl.Series, photos: pl.DataFrame) -> KeyedPhotos:
    """Key both sides by normalised ids, except where that would confuse two ids, such as `007` and `7`."""
    rows = pl.DataFrame({"id": ids, "key": normalise_ids(ids)})
    in_rows = rows.unique("id").filter(pl.col("key").is_duplicated())["key"]
    in_photos = photos.filter(pl.struct("key", "parent").is_duplicated())["key"]
    key = pl.when(pl.col("key").is_in(pl.concat([in_rows, in_photos]).implode())).then("id").otherwise("key")
    return KeyedPhotos(rows.select(key=key).to_series(), photos.with_columns(key=key))


def _has_other_id(table: pl.DataFrame, name: str, name_pattern: str) -> bool:
    """Return whether another column is named like an id and has a different value in most rows."""
    others = (column for column in table if column.name != name and _is_named(column.name, name_pattern))
    return any(column.n_unique() > len(column) / 2 for column in others)


def _is_named(column: str, name_pattern: str) -> bool:
    return re.fullmatch(name_pattern, normalise_name(column)) is not None


def _numbers_in(ids: pl.Series) -> pl.Series:
    """Return the sorted, distinct numbers of the ids that are a number after an optional word, as `img_12` is."""
    return ids.str.extract(r"^\D*(\d{1,15})(\.0+)?$").cast(pl.Int64, strict=False).drop_nulls().unique().sort()


def is_counter(ids: pl.Series) -> bool:
    """Return whether ids look counted up from about zero, so that an unrelated set of ids would overlap them."""
    distinct = ids.drop_nulls().unique()
    numbers = _numbers_in(distinct)
    if numbers.is_empty() or distinct.str.contains(r"^\D*\d+(\.0+)?$").sum() < len(distinct) / 2:
        return False
    median = numbers[len(numbers) // 2]  # A few large numbers among the counted ones don't change this.
    return bool(median < 10 * len(numbers) and numbers[0] <= max(1, median / 2))


def _counts_rows(ids: pl.Series) -> bool:
    """Return whether a column numbers the rows in order, from 0 or 1."""
    offsets = ids.cast(pl.Float64, strict=False) - pl.int_range(len(ids), eager=True)
    return offsets.n_unique() == 1 and offsets[0] in (0, 1)


def _is_off_by_one(ids: pl.Series, photo_keys: pl.Series) -> bool:
    """Return whether one side is numbered from 0 and the other from 1, with the same numbers otherwise."""
    lower, higher = sorted((_numbers_in(ids), _numbers_in(photo_keys)), key=lambda numbers: numbers.head(1).sum())
    return len(lower) > 0 and lower[0] == 0 and (lower + 1).equals(higher)


def _iter_path_parts(paths: pl.Series, folder: Path, pattern: str | None) -> Iterator[_PathPart]:
    """Yield the fields of `pattern`, or else each usual place of an id in the photos' paths."""
    levels = relative_to(folder, pl.col("path")).str.replace_all("\\", "/", literal=True).str.split("/")
    photos = paths.to_frame("path").with_columns(status=pl.lit("used"))

    def parents(levels_up: int) -> pl.Expr:
        return levels.list.head((levels.list.len().cast(pl.Int64) - 1 - levels_up).clip(0)).list.join("/")

    if pattern:
        photos, pattern = with_pattern_fields(photos, pattern), pattern.replace("\\", "/")
        for field in re.findall(r"\{([^{}]+)\}", pattern):
            before, after = pattern.split(f"{{{field}}}")
            ids, above = pl.col(FIELD_PREFIX + field), parents(after.count("/"))
            yield _PathPart(f"{{{field}}} in --pattern", f"{before}{{}}{after}", photos, ids, above, field)
        return
    stem = file_stem(pl.col("path"))
    yield _PathPart("the file names", "{}", photos, stem, parents(0))
    before_counter = stem.str.extract(r"^(.+?)[ _.-]+\(?[A-Za-z]*\d+\)?$")
    if select_in_batches(photos, before_counter.is_not_null()).any():
        # A listing's first photo often has no counter, as in 4711.jpg and 4711_1.jpg.
        ids = pl.coalesce(before_counter, stem)
        yield _PathPart("the file names before their counters", "{}_*", photos, ids, parents(0))
    yield _PathPart("the first words of the file names", "{}_*", photos, stem.str.extract(r"^([^ _]+)[ _]"), parents(0))
    for up in (1, 2, 3):
        names = levels.list.get(-1 - up, null_on_oob=True)
        yield _PathPart("the folder names", "{}" + "/*" * up, photos, names, parents(up))
