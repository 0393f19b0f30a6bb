"""The readers for the exports of annotation tools."""

from curbside.sources.readers.base import Reader

ANNOTATION_READERS: tuple[Reader, ...] = ()
