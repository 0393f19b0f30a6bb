"""The `predict` command."""

from collections.abc import Iterator, Sequence

import polars as pl

from curbside.errors import SourceError
from curbside.inference.prediction_table import Answers, stream_predictions
from curbside.pipelines.store import PathLike, Store
from curbside.settings import Settings
from curbside.sources.arrays import is_pixels, to_image_list
from curbside.sources.read import SourceLike, merge_file_arguments


def predict(
    store: Store, model_name: PathLike, sources: Sequence[SourceLike], answers: Answers | None, settings: Settings
) -> Iterator[pl.DataFrame]:
    """List the sources, and return an iterator over batches of their predictions. Nothing is scanned or cached."""
    model = store.open_model(model_name).model
    if not sources:
        raise SourceError("Give at least one source to predict on.")
    inputs = [
        to_image_list(source) if is_pixels(source) else store.read(source, settings).files
        for source in merge_file_arguments(sources)
    ]
    return stream_predictions(model, inputs, (answers or Answers()).for_model(model), settings.group, store.progress)
