"""A frozen choice of photos, labels and split."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from curbside.datasets.balancing import BalancingPlan, balancing_plan
from curbside.errors import DatasetError
from curbside.formatting import pluralise
from curbside.settings import Settings
from curbside.sources.photo_table import IS_USED, concat_photo_tables, exclude
from curbside.storage import atomic_write, fingerprint, relative_to, resolve_against

CHANGED = "changed or gone since the split"
_MOST_VALIDATED = 20_000
_UNREADABLE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, KeyError, ValueError)


@dataclass(frozen=True)
class Dataset:
    files: pl.DataFrame  # every file offered; the used ones have a label, unit and split
    classes: list[str]
    label: str  # the field, or "folder"
    grouping: str
    notes: list[str]
    plan: BalancingPlan | None = None

    def photos(self, *splits: str) -> pl.DataFrame:
        return self.files.filter(IS_USED, pl.col("split").is_in(splits) if splits else True)

    def with_balancing_plan(self, settings: Settings) -> "Dataset":
        """With the balancing plan that the settings ask for, if any."""
        return replace(self, plan=balancing_plan(self.photos("train"), self.label, self.classes, settings))

    def samples(self) -> pl.DataFrame:
        """What training sees: the training photos as the plan has them, and the validation photos as they are."""
        if self.plan is None:
            return self.photos("train", "validation")
        return pl.concat([self.plan.applied(self.photos("train")), self.photos("validation")], how="diagonal")

    def rescan(self, scan: Callable[[pl.DataFrame], pl.DataFrame], *splits: str) -> "Dataset":
        """With the signatures of these splits' photos, which aren't stored. One that has changed or gone fails."""
        now = scan(concat_photo_tables(self.photos(*splits).select("path"))).select("path", "signature", now="content")
        files = self.files.join(now.unique("path"), on="path", how="left", maintain_order="left")
        changed = pl.col("path").is_in(now["path"].implode()) & pl.col("now").ne_missing(pl.col("content"))
        return replace(self, files=exclude(files, changed, CHANGED, "failed").drop("now"))

    def validation(self) -> pl.DataFrame:
        """The validation photos that a model keeps its answers for, in their order."""
        return self.photos("validation").sort("content", "label").head(_MOST_VALIDATED)

    def signature_sample(self, size: int = 6000) -> pl.DataFrame:
        """Return a repeatable random sample of the used photos that have a signature."""
        return self.photos().drop_nulls("signature").sort("content").head(size)

    def targets(self, photos: pl.DataFrame) -> np.ndarray:
        return photos["label"].replace_strict(self.classes, range(len(self.classes)), return_dtype=pl.Int64).to_numpy()

    def summary(self) -> str:
        sides = [(side, self.photos(side)) for side in ("train", "validation", "test")]
        parts = [
            f"{side} {len(photos):,} in {pluralise(photos['unit'].n_unique(), 'group')}"
            for side, photos in sides
            if len(photos)
        ]
        return f"Split: {', '.join(parts)}. Not used: {pluralise(len(self.files.filter(~IS_USED)), 'file')}."

    def has_same_split_as(self, other: "Dataset") -> bool:
        """Whether both datasets have the same photos on the same sides, under the same labels."""
        columns = ["content", "label", "split"]
        first, second = (dataset.photos().select(columns).sort(columns) for dataset in (self, other))
        return self.classes == other.classes and first.equals(second)

    def save(self, workspace: Path) -> str:
        """Store the dataset and its balancing plan, and return its id.

        The id is a hash of everything that is stored, so no run can replace an earlier model's dataset with another.
        """
        facts = {
            "format": 1,
            "classes": self.classes,
            "label": self.label,
            "grouping": self.grouping,
            "notes": self.notes,
        }
        files = self.files.drop("signature").with_columns(relative_to(workspace, pl.col("path")))
        id = fingerprint(facts, files.schema, files.hash_rows().to_numpy().tobytes())
        with atomic_write(_file(workspace, id)) as draft:
            files.write_parquet(draft, metadata={"curbside": json.dumps(facts)})
        if plan := self.plan:
            name = fingerprint(plan.samples.write_csv(), plan.augmentation_ranges)
            with atomic_write(workspace / "datasets" / "plans" / f"{id}-{name}.parquet") as draft:
                plan.samples.write_parquet(
                    draft, metadata={"curbside": json.dumps({"format": 1, "spans": plan.augmentation_ranges})}
                )
        return id

    @classmethod
    def load(cls, workspace: Path, id: str) -> "Dataset | None":
        if not (file := _file(workspace, id)).is_file():
            return None
        data = file.read_bytes()  # Polars would take brackets in a path for a glob
        try:
            facts, files = json.loads(pl.read_parquet_metadata(data)["curbside"]), pl.read_parquet(data)
        except _UNREADABLE as error:
            raise DatasetError(
                f"{file} is damaged or cut short. Restore it from a backup, or train the model again."
            ) from error
        del facts["format"]
        if "teacher" not in files.columns:  # Release 0.1.0 stored neither of these columns.
            files = files.with_columns(teacher=pl.lit(None, pl.String), original="picture")
        return cls(files.with_columns(resolve_against(workspace, pl.col("path"))), **facts)


def latest_split(workspace: Path) -> pl.DataFrame:
    """The `content` and `split` of the photos in the newest dataset that can be read."""
    for file in sorted(workspace.glob("datasets/*.parquet"), key=lambda file: -file.stat().st_mtime):
        with suppress(*_UNREADABLE):
            return pl.read_parquet(file, columns=["content", "split"], glob=False).drop_nulls().unique("content")
    return pl.DataFrame(schema={"content": pl.String, "split": pl.String})


def _file(workspace: Path, id: str) -> Path:
    return workspace / "datasets" / f"{id}.parquet"
