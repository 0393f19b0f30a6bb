"""The `predict` command."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from curbside.errors import SettingsError, SourceError
from curbside.inference.input_rows import input_rows, with_original_types
from curbside.inference.prediction_table import Answers, group_key, stream_predictions
from curbside.models.checksums import checksum
from curbside.pipelines.seen_photos import SeenPhotos
from curbside.pipelines.store import PathLike, SavedModel, Store
from curbside.pipelines.table_output import TableOutput
from curbside.settings import Settings
from curbside.sources.arrays import is_pixels, to_image_list
from curbside.sources.read import SourceLike, merge_file_arguments


def predict(
    store: Store,
    model_name: PathLike,
    sources: Sequence[SourceLike],
    answers: Answers | None,
    settings: Settings,
    output: PathLike | None,
    overwrite: bool,
    only_new: bool,
) -> Iterator[pl.DataFrame]:
    """List the sources, and return an iterator over batches of their predictions. Nothing is scanned or cached.

    The `output` appears, and the new photos are remembered, when the last batch has been taken.
    """
    file = TableOutput(store, output, "predict", "discard" if overwrite else "refuse", only_new) if output else None
    saved = store.open_model(model_name)
    if not sources:
        raise SourceError("Give at least one source to predict on.")
    answers = (answers or Answers()).for_model(saved.model)
    inputs = _read_inputs(store, merge_file_arguments(sources), saved, settings)
    if only_new:
        return _predict_new(store, saved, inputs, answers, settings.group, file)
    batches = stream_predictions(saved.model, inputs, answers, settings.group, store.progress)
    return file.write_through(batches) if file else batches


def _read_inputs(
    store: Store, sources: Sequence[SourceLike], saved: SavedModel, settings: Settings
) -> list[pl.DataFrame | list[np.ndarray]]:
    """Return each source's images or `input_rows`. With several sources the columns stay text, to be stacked."""
    inputs: list[pl.DataFrame | list[np.ndarray]] = []
    for given in sources:
        if is_pixels(given):
            inputs.append(to_image_list(given))
            continue
        source = store.read(given, settings)
        for note in source.notes:
            store.progress.note(note)
        rows = input_rows(source, by_box=saved.model.learned_from_boxes).collect()
        inputs.append(with_original_types(rows, source, given) if len(sources) == 1 else rows)
    return inputs


def _predict_new(
    store: Store,
    saved: SavedModel,
    inputs: Sequence[pl.DataFrame | list[np.ndarray]],
    answers: Answers,
    group: str | None,
    file: TableOutput | None,
) -> Iterator[pl.DataFrame]:
    """Predict the photos that this model hasn't answered. A group that has one is predicted from all its photos."""
    tables = [table for table in inputs if isinstance(table, pl.DataFrame)]
    if len(tables) < len(inputs):
        raise SettingsError("only_new needs photos that are files, and these images are in memory.")
    rows = pl.concat(tables, how="diagonal_relaxed")
    # The manifest names each network by a hash of it, so these two files cover the whole model.
    model_files = sorted([*saved.folder.glob("*.json"), *saved.folder.glob("*.safetensors")])
    seen = SeenPhotos(store, rows, saved.name, list(map(checksum, model_files)), group)
    is_wanted = seen.is_new.any().over(pl.coalesce(group_key(rows, group), "path")) if group else seen.is_new
    batches = stream_predictions(
        saved.model, [rows.filter(is_wanted)], answers, group, store.progress, seen.mark_answered
    )
    yield from file.write_through(batches) if file else batches
    seen.record()
