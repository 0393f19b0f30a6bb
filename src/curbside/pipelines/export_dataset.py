"""The `export-dataset` command."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from curbside.datasets import export
from curbside.errors import SettingsError, WorkspaceError
from curbside.pipelines.prepare import prepare_source_or_model
from curbside.pipelines.store import PathLike, Store
from curbside.sources.read import SourceLike
from curbside.storage import absolute_path, is_occupied


def export_dataset(
    store: Store,
    source: SourceLike,
    folder: PathLike,
    format: str,
    test: "SourceLike | None",
    preset: str | Path | None,
    options: Mapping[str, Any],
) -> pl.DataFrame:
    """Label, clean and split a source, or reopen a model's dataset, and write it to a new folder."""
    if format not in export.FORMATS:
        raise SettingsError(f"There is no format {format!r}. Choose one of: {', '.join(export.FORMATS)}.")
    if is_occupied(target := absolute_path(folder)):
        raise WorkspaceError(f"{target} exists. Give a new folder.")
    dataset = prepare_source_or_model(store, source, test, preset, options).job.dataset
    return export.export_dataset(dataset, target, format, store.progress)
