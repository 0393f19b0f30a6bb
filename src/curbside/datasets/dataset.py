"""The dataset: a fixed set of photos with their labels and split, and its storage in a workspace."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from curbside.datasets.balancing import BalancingPlan, plan_balancing
from curbside.errors import DatasetError
from curbside.formatting import pluralise
from curbside.out_of_core import spill
from curbside.settings import Settings
from curbside.sources.objects import has_objects, is_object, sample_key
from curbside.sources.photo_table import (
    BOX_COLUMNS,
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

    def rescan(self, scan: Callable[[pl.DataFrame], pl.LazyFrame], *splits: str) -> "Dataset":
        """Scan the photos of the named splits again, to restore the `signature` that a stored dataset lacks.

        A photo that has changed or gone is marked as failed, with the reason `CHANGED`.
        """
        scanned = scan(concat_photo_tables(self.photos(*splits).select("path").collect())).collect()
        scanned = scanned.select("path", "signature", current_content="content").unique("path")
        files = self.files.join(scanned.lazy(), on="path", how="left", maintain_order="left")
        was_scanned = pl.col("path").is_in(scanned["path"].implode())
        files = exclude(files, was_scanned & pl.col("current_content").ne_missing(pl.col("content")), CHANGED, "failed")
        return replace(self, files=files.drop("current_content"))

    def validation(self) -> pl.DataFrame:
        """Return the validation photos for which a saved model stores its outputs, in the stored order."""
        photos = self.photos("validation")
        return photos.sort(*sample_key(photos), "label").head(_MAX_STORED_VALIDATION_PHOTOS).collect()

    def signature_sample(self, size: int = 6000) -> pl.DataFrame:
        """Return a repeatable random sample of the used photos that have a signature."""
        return self.photos().drop_nulls("signature").sort("content").head(size).collect()

    def targets(self, photos: pl.DataFrame) -> np.ndarray:
        """Return the index in `classes` of each row's label."""
        return photos["label"].replace_strict(self.classes, range(len(self.classes)), return_dtype=pl.Int64).to_numpy()

    def summary(self) -> str:
        """Return a line of text that gives the size of each split and the number of excluded files."""
        by_split = {split: self.photos(split).collect() for split in ("train", "validation", "test")}
        sizes = [
            f"{split} {len(photos):,}{' objects' if has_objects(photos) else ''} "
            f"in {pluralise(photos['split_unit'].n_unique(), 'group')}"
            for split, photos in by_split.items()
            if len(photos)
        ]
        unused = self.files.filter(~IS_USED).collect()
        objects = unused.filter(is_object(unused))
        unused_objects = f" and {pluralise(len(objects), 'object')}" if len(objects) else ""
        return f"Split: {', '.join(sizes)}. Not used: {pluralise(len(unused) - len(objects), 'file')}{unused_objects}."

    def has_same_split_as(self, other: "Dataset") -> bool:
        """Return whether both datasets have the same photos in the same splits, with the same labels."""
        columns = [*sample_key(self.files), "label", "split"]
        first, second = (dataset.photos().select(columns).sort(columns).collect() for dataset in (self, other))
        return self.classes == other.classes and first.equals(second)

    def save(self, workspace: Path) -> str:
        """Store the dataset and its balancing plan in a workspace's folder, and return the dataset's id.

        The id is a hash of everything that is stored, so no run can replace an earlier model's dataset with another.
        """
        metadata = {"format": 1} | {name: getattr(self, name) for name in _METADATA_FIELDS}
        files = self.files.drop("signature").with_columns(relative_to(workspace, pl.col("path"))).collect()
        dataset_id = fingerprint(metadata, files.schema, files.hash_rows().to_numpy().tobytes())
        files = files.rename(_STORED_NAMES, strict=False)
        _write_parquet(files, metadata, dataset_file(workspace, dataset_id))
        if self.plan:
            samples, ranges = self.plan.samples, self.plan.augmentation_ranges
            name = f"{dataset_id}-{fingerprint(samples.write_csv(), ranges)}.parquet"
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
            return cls(files, **{name: metadata[name] for name in _METADATA_FIELDS})
        except _READ_ERRORS as error:
            raise DatasetError(
                f"{file} is damaged or cut short. Restore it from a backup, or train the model again."
            ) from error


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
    """Return the `split` of each photo in the workspace's newest readable dataset, by the `key` of its content.

    The key is the Polars hash of `content`, which keeps a table of millions of photos small.
    """
    schema = pl.Schema({"key": pl.UInt64(), "split": pl.Categorical()})
    for file in sorted(workspace.glob("datasets/*.parquet"), key=lambda file: -file.stat().st_mtime):
        with suppress(*_READ_ERRORS):
            splits = scan_dataset(workspace, file.stem).select("content", "split").drop_nulls()
            splits = splits.select(key=pl.col("content").hash(), split="split").cast(schema)
            return splits.collect(engine="streaming").unique("key")
    return pl.DataFrame(schema=schema)


def _write_parquet(table: pl.DataFrame, metadata: Mapping[str, object], file: Path) -> None:
    with atomic_write(file) as draft:
        table.write_parquet(draft, metadata={"curbside": json.dumps(metadata)})
