"""The readers for data sets whose photos are stored inside other files."""

from curbside.sources.readers.base import Reader

CONTAINER_READERS: tuple[Reader, ...] = ()
