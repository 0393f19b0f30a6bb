"""Reading of annotation files as text, JSON and XML, within limits on their size and nesting."""

import codecs
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from xml.etree import ElementTree

import polars as pl

from curbside.errors import SourceError
from curbside.sources.table_formats.text import decode_text

MAX_DOCUMENT_BYTES = 2**30  # This limits a file that describes a whole set.
MAX_SIDECAR_BYTES = 2**24  # This limits a file that describes one photo, or lists classes or photos.
MAX_XML_DEPTH = 100
SNIFFED_JSON_BYTES = 2**18
_SAMPLED_FILES = 20
# Without O_NONBLOCK, opening a named pipe would wait for ever. O_BINARY is needed on Windows, which lacks the other.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_FIRST_READ_BYTES = 2**14
_DECLARED_ENCODING = re.compile(rb"""<\?xml[^>]{0,50}encoding=["']([\w-]+)""")

# Parsers index freely into what they have loaded, so a file of the wrong shape raises one of these.
PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, SyntaxError, RecursionError)


def describe_error(error: Exception) -> str:
    """Return the cause of a parser's failure, as a phrase for a message."""
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    return f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:200]


@contextmanager
def parsing(file: str, description: str) -> Iterator[None]:
    """Turn a parser's failure into a `SourceError` that names the file and the cause."""
    try:
        yield
    except (*PARSE_ERRORS, OSError, pl.exceptions.PolarsError) as error:
        raise SourceError(f"{file} can't be read as {description}: {describe_error(error)}.") from error


def read_bytes(file: str, count: int, offset: int = 0) -> bytes:
    """Return up to `count` bytes of a file. This takes a third of the time of `open`, which counts for small files."""
    descriptor = os.open(file, _OPEN_FLAGS)
    try:
        if offset:
            os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, count)
    finally:
        os.close(descriptor)


def peek(file: str, count: int = 4096, with_end: bool = False) -> str:
    """Return the text at the start of a file, and also at its end if asked. An unreadable file gives no text."""
    try:
        data = read_bytes(file, count)
        if with_end and len(data) == count:
            data += read_bytes(file, count, os.path.getsize(file) - count)
    except OSError:
        return ""
    # Only ASCII markers are looked for, and the bytes may end within a character, so errors don't matter.
    return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8", "ignore")


def sample_files(files: Sequence[str]) -> Sequence[str]:
    """Return a few evenly spaced files."""
    return files[:: len(files) // _SAMPLED_FILES + 1]


def read_text(file: str, limit: int, encoding: str | None = None) -> str:
    """Return a file's text. It is taken to be Unicode, unless `encoding` or an XML declaration says otherwise."""
    data = read_bytes(file, _FIRST_READ_BYTES)
    if len(data) == _FIRST_READ_BYTES:
        if os.path.getsize(file) > limit:
            raise ValueError(f"it is over {limit >> 20:,} MiB")
        with open(file, "rb") as stream:
            data = stream.read(limit)
    declared = _DECLARED_ENCODING.match(data)
    return decode_text(data, encoding or (declared[1].decode() if declared else json.detect_encoding(data)))[0]


def read_json(file: str, encoding: str | None) -> Any:
    """Load a JSON file. Python's limit on recursion limits its nesting."""
    return json.loads(read_text(file, MAX_DOCUMENT_BYTES, encoding))


def parse_xml(text: str) -> ElementTree.Element:
    """Return the root of an XML document. One that declares entities is refused, so none is ever expanded."""
    # With null characters, the parser could take the text for UTF-16, and see a declaration that this check doesn't.
    if "<!ENTITY" in text or "<!ATTLIST" in text or "\0" in text:
        raise ValueError("it declares XML entities or default attributes, or holds null characters")
    root = ElementTree.fromstring(text.lstrip())
    if text.count("<") > 2 * MAX_XML_DEPTH:
        level = [root]
        for _ in range(MAX_XML_DEPTH):
            level = [child for element in level for child in element if len(child)]
        if level:
            raise ValueError(f"it is nested over {MAX_XML_DEPTH} levels deep")
    return root
