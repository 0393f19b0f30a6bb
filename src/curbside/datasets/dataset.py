"""The dataset: a fixed set of photos with their labels and split, and its storage in a workspace."""

import json
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from curbside.datasets.balancing import BalancingPlan, plan_balancing
from curbside.errors import DatasetError
from curbside.formatting import pluralise
from curbside.out_of_core.batches import iter_batches, spill
from curbside.out_of_core.parquet_writer import ROWS_PER_GROUP
from curbside.out_of_core.positions import attach_columns, select_rows
from curbside.out_of_core.queries import collect_column, count_rows
from curbside.settings import Settings
from curbside.sources.objects import has_objects, is_object, sample_key
from curbside.sources.photo_table import (
    BOX_COLUMNS,
    CONTENT_NUMBER,
    DATASET_COLUMNS,
    IS_USED,
    check_columns,
    concat_photo_tables,
    exclude,
)
from curbside.storage import atomic_write, fingerprint, relative_to, resolve_against

CHANGED = "changed or gone since the split"  # This is a value of `reason`.
_MAX_STORED_VALIDATION_PHOTOS = 20_000
# Format 1 stores these columns under other names.
_STORED_NAMES = {
    "duplicate_id": "picture",
    "original_id": "original",
    "split_unit": "unit",
    "unusable_reason": "why",
    "from_test_source": "external",
}
_METADATA_FIELDS = ("classes", "label", "grouping", "notes")
_READ_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, KeyError, ValueError)


class SplitSize(NamedTuple):
    """The numbers of samples and of split units in one split, and whether any of those samples is an object."""

    samples: int
    groups: int
    has_objects: bool


@dataclass(frozen=True)
class Dataset:
    """Photos with their labels and split.

    `files` is a photo table with `DATASET_COLUMNS`, which includes the excluded files. `label` is the field that the
    labels came from, or "folder". `grouping` describes where the groups came from, and `notes` are for the user.
    """

    files: pl.LazyFrame
    classes: list[str]
    label: str
    grouping: str
    notes: list[str]
    plan: BalancingPlan | None = None

    def __post_init__(self) -> None:
        check_columns(self.files, DATASET_COLUMNS)

    def photos(self, *splits: str) -> pl.LazyFrame:
        """Return the used rows of the named splits, or of every split if none is named."""
        return self.files.filter(IS_USED, pl.col("split").is_in(splits) if splits else True)

    @property
    def learns_from_boxes(self) -> bool:
        """Whether the training samples are boxes instead of whole photos."""
        return has_objects(self.photos("train"))

    def with_balancing_plan(self, settings: Settings) -> "Dataset":
        """Return the dataset with the balancing plan that the settings ask for, or with none."""
        return replace(self, plan=plan_balancing(self.photos("train"), self.label, self.classes, settings))

    def samples(self, *columns: str, scratch: Path | None = None) -> pl.LazyFrame:
        """Return the rows that training sees: the training split, balanced if there is a plan, and validation.

        A plan's rows are computed here, and stored in `scratch` if they are many. `columns` limits the table to those
        of them that it has, and those that describe a sample: its key, box, label and split.
        """
        wanted = {*columns, "content", "label", "split", "is_object", *BOX_COLUMNS}
        names = [name for name in self.files.collect_schema() if name in wanted or not columns]
        if self.plan is None:
            return self.photos("train", "validation").select(names)
        balanced = spill(self.plan.iter_sample_rows(self.photos("train").select(names)), scratch)
        return pl.concat([balanced, self.photos("validation").select(names)], how="diagonal")

    def rescan(self, scan: Callable[[pl.LazyFrame], pl.LazyFrame], *splits: str) -> "Dataset":
        """Scan the photos of the named splits again, to restore the `signature` that a stored dataset lacks.

        A photo that has changed or gone is marked as failed, with the reason `CHANGED`.
        """
        is_wanted = IS_USED & (pl.col("split").is_in(splits) if splits else True)
        listed = self.files.select("path", status=pl.when(is_wanted).then("status").otherwise(pl.lit("skipped")))
        scanned = scan(concat_photo_tables(listed)).select("signature", current_content="content")
        has_changed = is_wanted & pl.col("current_content").ne_missing(pl.col("content"))
        files = exclude(attach_columns(self.files, scanned), has_changed, CHANGED, "failed")
        return replace(self, files=files.drop("current_content"))

    def validation(self) -> pl.DataFrame:
        """Return the validation photos for which a saved model stores its outputs, in the stored order."""
        photos = self.photos("validation")
        return first_by_content(photos, _MAX_STORED_VALIDATION_PHOTOS, *sample_key(photos), "label")

    def signature_sample(self, size: int = 6000) -> pl.DataFrame:
        """Return a repeatable random sample of the used photos that have a signature."""
        return first_by_content(self.photos().drop_nulls("signature"), size, "content")

    def targets(self, photos: pl.DataFrame) -> np.ndarray:
        """Return the index in `classes` of each row's label."""
        return photos["label"].replace_strict(self.classes, range(len(self.classes)), return_dtype=pl.Int64).to_numpy()

    @cached_property
    def split_sizes(self) -> dict[str, SplitSize]:
        """The size of each split that has any photos, in the order train, validation, test."""
        photos = self.photos()
        sizes = photos.group_by("split").agg(pl.len(), pl.col("split_unit").n_unique(), is_object(photos).any())
        by_split = {split: SplitSize(*size) for split, *size in sizes.collect().iter_rows()}
        return {split: by_split[split] for split in ("train", "validation", "test") if split in by_split}

    def summary(self) -> str:
        """Return a line of text that gives the size of each split and the number of excluded files."""
        sizes = [
            f"{split} {size.samples:,}{' objects' if size.has_objects else ''} in {pluralise(size.groups, 'group')}"
            for split, size in self.split_sizes.items()
        ]
        unused = self.files.filter(~IS_USED)
        object_count = count_rows(unused.filter(is_object(unused)))
        files = pluralise(count_rows(unused) - object_count, "file")
        objects = f" and {pluralise(object_count, 'object')}" if object_count else ""
        return f"Split: {', '.join(sizes)}. Not used: {files}{objects}."

    def has_same_split_as(self, other: "Dataset") -> bool:
        """Return whether both datasets have the same photos in the same splits, with the same labels."""
        sample = pl.struct(*sample_key(self.files), "label", "split").hash()
        first, second = (collect_column(dataset.photos(), sample).sort() for dataset in (self, other))
        return self.classes == other.classes and first.equals(second)

    def save(self, workspace: Path) -> str:
        """Store the dataset and its balancing plan in a workspace's folder, and return the dataset's id.

        The id is a hash of everything that is stored, so no run can replace an earlier model's dataset with another.
        """
        metadata = {"format": 1} | {name: getattr(self, name) for name in _METADATA_FIELDS}
        files = self.files.drop("signature").with_columns(relative_to(workspace, pl.col("path")))
        dataset_id = fingerprint(metadata, _hash_table(files))
        files = files.rename(_STORED_NAMES, strict=False)
        _write_parquet(files, metadata, dataset_file(workspace, dataset_id))
        if self.plan:
            samples, ranges = self.plan.samples.lazy(), self.plan.augmentation_ranges
            name = f"{dataset_id}-{fingerprint(_hash_table(samples), ranges)}.parquet"
            _write_parquet(samples, {"format": 1, "spans": ranges}, workspace / "datasets" / "plans" / name)
        return dataset_id

    @classmethod
    def load(cls, workspace: Path, dataset_id: str) -> "Dataset | None":
        """Read a stored dataset, without its signatures or its plan. Return None if the workspace doesn't have it."""
        file = dataset_file(workspace, dataset_id)
        if not file.is_file():
            return None
        try:
            with file.open("rb") as stream:  # Given a path, this function would take any brackets in it for a glob.
                metadata = json.loads(pl.read_parquet_metadata(stream)["curbside"])
            files = scan_dataset(workspace, dataset_id)
            deque(iter_batches(files), maxlen=0)  # Reading it through finds any damage now, and not in a later query.
            return cls(files, **{name: metadata[name] for name in _METADATA_FIELDS})
        except _READ_ERRORS as error:
            raise DatasetError(
                f"{file} is damaged or cut short. Restore it from a backup, or train the model again."
            ) from error


def first_by_content(photos: pl.LazyFrame, size: int, *order: str) -> pl.DataFrame:
    """Return the first `size` rows in the `order` of some columns, which start with `content`.

    Contents are hashes, so this is a repeatable random sample. Only those rows are ever in memory whole.
    """
    numbers = collect_column(photos, CONTENT_NUMBER)
    if len(numbers) > size:
        photos = select_rows(photos, numbers <= numbers.bottom_k(size).max())
    return photos.collect().sort(order, maintain_order=True).head(size)


def dataset_file(workspace: Path, dataset_id: str) -> Path:
    """Return the path of the Parquet file that stores a dataset."""
    return workspace / "datasets" / f"{dataset_id}.parquet"


def scan_dataset(workspace: Path, dataset_id: str) -> pl.LazyFrame:
    """Return the photo table of a stored dataset as a LazyFrame, so that a query reads only what it needs."""
    files = pl.scan_parquet(dataset_file(workspace, dataset_id), glob=False)
    files = files.rename({stored: name for name, stored in _STORED_NAMES.items()}, strict=False)
    if "teacher" not in files.collect_schema():  # Release 0.1.0 stored neither of these columns.
        files = files.with_columns(teacher=pl.lit(None, pl.String), original_id="duplicate_id")
    check_columns(files, DATASET_COLUMNS)
    return files.with_columns(resolve_against(workspace, pl.col("path")))


def latest_split(workspace: Path) -> pl.DataFrame:
    """Return the `split` of each photo in the workspace's newest readable dataset, sorted by `key`.

    The key is the photo's `CONTENT_NUMBER`.
    """
    schema = pl.Schema({"key": pl.UInt64(), "split": pl.Categorical()})
    for file in sorted(workspace.glob("datasets/*.parquet"), key=lambda file: -file.stat().st_mtime):
        with suppress(*_READ_ERRORS):
            splits = scan_dataset(workspace, file.stem).select("content", "split").drop_nulls()
            splits = splits.select(key=CONTENT_NUMBER, split="split").cast(schema)
            return splits.collect().unique("key").sort("key").rechunk()
    return pl.DataFrame(schema=schema)


def _hash_table(table: pl.LazyFrame) -> str:
    row_hashes = (batch.hash_rows().to_numpy().tobytes() for batch in iter_batches(table))
    return fingerprint(table.collect_schema(), *row_hashes)


def _write_parquet(table: pl.LazyFrame, metadata: Mapping[str, object], file: Path) -> None:
    with atomic_write(file) as draft:
        table.sink_parquet(draft, row_group_size=ROWS_PER_GROUP, metadata={"curbside": json.dumps(metadata)})
