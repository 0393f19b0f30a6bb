"""The readers for the exports of annotation tools. `reader.FORMATS` lists the formats, which have a module each."""

from curbside.sources.readers.annotations.reader import AnnotationReader
from curbside.sources.readers.base import Reader

ANNOTATION_READERS: tuple[Reader, ...] = (AnnotationReader(),)
