"""A frozen choice of photos, labels and split."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from curbside.ingest.source import USED
from curbside.progress import count
from curbside.storage import fingerprint, relative_to, resolved_from, staged


@dataclass(frozen=True)
class Dataset:
    files: pl.DataFrame  # every file offered; the used ones have a label, unit and split
    classes: list[str]
    label: str  # the field, or "folder"
    grouping: str
    notes: list[str]

    def photos(self, *splits: str) -> pl.DataFrame:
        return self.files.filter(USED, pl.col("split").is_in(splits) if splits else True)

    def targets(self, photos: pl.DataFrame) -> np.ndarray:
        return photos["label"].replace_strict(self.classes, range(len(self.classes)), return_dtype=pl.Int64).to_numpy()

    def summary(self) -> str:
        sides = [(side, self.photos(side)) for side in ("train", "validation", "test")]
        parts = [
            f"{side} {len(photos):,} in {count(photos['unit'].n_unique(), 'group')}"
            for side, photos in sides
            if len(photos)
        ]
        return f"Split: {', '.join(parts)}. Not used: {count(len(self.files.filter(~USED)), 'file')}."

    @cached_property
    def id(self) -> str:
        return fingerprint(self.files.select("path", "status", "content", "label", "split", "unit", "fold").write_csv())

    def save(self, workspace: Path) -> None:
        facts = {
            "format": 1,
            "classes": self.classes,
            "label": self.label,
            "grouping": self.grouping,
            "notes": self.notes,
        }
        files = self.files.drop("signature").with_columns(relative_to(workspace, pl.col("path")))
        with staged(_file(workspace, self.id)) as draft:
            files.write_parquet(draft, metadata={"curbside": json.dumps(facts)})

    @classmethod
    def load(cls, workspace: Path, id: str) -> "Dataset | None":
        if not (file := _file(workspace, id)).is_file():
            return None
        data = file.read_bytes()  # Polars would take brackets in a path for a glob
        facts = json.loads(pl.read_parquet_metadata(data)["curbside"])
        del facts["format"]
        return cls(pl.read_parquet(data).with_columns(resolved_from(workspace, pl.col("path"))), **facts)


def latest_split(workspace: Path) -> pl.DataFrame:
    """The `content` and `split` of the photos in the newest dataset."""
    newest = max(workspace.glob("datasets/*.parquet"), key=lambda file: file.stat().st_mtime, default=None)
    if newest is None:
        return pl.DataFrame(schema={"content": pl.String, "split": pl.String})
    return pl.read_parquet(newest, columns=["content", "split"], glob=False).drop_nulls().unique("content")


def _file(workspace: Path, id: str) -> Path:
    return workspace / "datasets" / f"{id}.parquet"
