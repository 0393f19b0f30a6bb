"""The reader for images in memory."""

import os
from typing import Any

import numpy as np
import polars as pl

from curbside.errors import SourceError
from curbside.formatting import pluralise
from curbside.sources.arrays import is_pixels, to_image_list, write_images
from curbside.sources.columns import to_photo_columns
from curbside.sources.photo_table import Source, concat_photo_tables
from curbside.sources.readers.base import ReadRequest
from curbside.sources.table_formats.cells import as_text
from curbside.sources.tables import as_table


class ArrayReader:
    """Reads NumPy images, or a tuple `(images, labels)`, and writes the images into the workspace as files."""

    def recognises(self, request: ReadRequest) -> bool:
        return isinstance(request.source, tuple) or is_pixels(request.source)

    def read(self, request: ReadRequest) -> Source:
        arrays, labels = request.source if isinstance(request.source, tuple) else (request.source, None)
        if not is_pixels(arrays) or not len(arrays):
            raise SourceError("Give arrays as `images` or `(images, labels)`, with at least one image.")
        images = to_image_list(arrays)
        fields = pl.DataFrame() if labels is None else to_photo_columns(_label_table(labels))
        if labels is not None and len(fields) != len(images):
            raise SourceError(f"There are {pluralise(len(images), 'image')} and {pluralise(len(fields), 'label')}.")
        paths = write_images(images, request.workspace / "arrays")
        return Source(os.path.dirname(paths[0]), concat_photo_tables(pl.DataFrame([pl.Series("path", paths), *fields])))


def _label_table(labels: Any) -> pl.DataFrame:
    """Return a table of text from a table of fields, or from a sequence, which becomes the column `label`."""
    if hasattr(labels, "columns") or isinstance(labels, dict):
        return as_table(labels)
    values = np.asarray(labels, dtype=object)
    if values.size != len(values):
        raise SourceError(
            f"The labels have shape {values.shape}, but each image needs exactly one. "
            "For one-hot rows, pass `labels.argmax(1)`."
        )
    return as_text(pl.DataFrame({"label": pl.Series(values.ravel().tolist(), strict=False)}))
