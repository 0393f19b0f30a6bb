"""Writing files so that a crash leaves either the old or the new one, and paths that survive a move."""

import errno
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from curbside.errors import WorkspaceError

CATALOG_FILE, SERVER_FILE = "curbside.sqlite", "curbside-catalog.url"
CATALOG_BYTES_PER_PHOTO = 900
# Raise this when a change to decoding, a graph builder or the search for copies alters what is cached.
_CACHE_REVISION = 3
_FORMULA_START = r"[=+\-@\t\r]"
_SPARE_BYTES, _FULL_BELOW = 2**26, 2**20


def is_workspace(folder: Path | str) -> bool:
    return any(os.path.exists(os.path.join(folder, name)) for name in (CATALOG_FILE, SERVER_FILE))


def is_occupied(path: Path) -> bool:
    """Whether writing a folder there would replace anything."""
    return path.exists() and (not path.is_dir() or any(path.iterdir()))


def require_disk_space(folder: Path, size: float, purpose: str) -> None:
    """Before a long job, not hours into it."""
    free = shutil.disk_usage(next(place for place in (folder, *folder.parents) if place.exists())).free
    if size > max(free - _SPARE_BYTES, 0):
        raise WorkspaceError(
            f"{purpose} needs about {size / 1e6:,.0f} MB in {folder}, which has {free / 1e6:,.0f} MB free. Make room."
        )


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """Yield a hidden path to make a file or folder at, which then replaces `target` whole."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    previous = draft.with_suffix(".old")
    try:
        yield draft
        if draft.is_dir() and target.is_dir():
            target.rename(previous)
        draft.replace(target)
        shutil.rmtree(previous, ignore_errors=True)
    except Exception as error:
        # Each library has an error of its own for a full disk.
        if shutil.disk_usage(target.parent).free < _FULL_BELOW:
            raise OSError(errno.ENOSPC, "The disk is full. Make room and run again", str(target)) from error
        if isinstance(error, OSError) and error.filename in (draft, str(draft)):
            error.filename = str(target)
        raise
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        elif draft.exists():
            draft.unlink()


def fingerprint(*parts: object) -> str:
    """A short hash that is the same in every release. Parts must have a complete `repr`, or be bytes."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes) else repr(part).encode())
    return digest.hexdigest()[:16]


def file_sha256(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def cache_key(*parts: object) -> str:
    """The name of a cache entry that is computed from these parts by today's code."""
    return fingerprint([_CACHE_REVISION, *(fingerprint(part) for part in parts)])


def relative_to(folder: Path, paths: pl.Expr) -> pl.Expr:
    """Paths inside `folder` become relative to it; the others stay absolute."""
    return paths.str.strip_prefix(os.path.join(folder, ""))


def resolve_against(folder: Path, paths: pl.Expr) -> pl.Expr:
    """The reverse of `relative_to`."""
    absolute = paths.str.contains(r"^([A-Za-z]:)?[/\\]|(?i)^https?://")
    return pl.when(absolute).then(paths).otherwise(pl.lit(os.path.join(folder, "")) + paths)


def escape_for_spreadsheets(table: pl.DataFrame, relative: bool = True) -> pl.DataFrame:
    """Make paths open from the current folder, and keep a spreadsheet from running any cell as a formula."""
    formula = f"^{_FORMULA_START}"

    def safe(name: str) -> pl.Expr:
        if name in ("path", "duplicate_of", "best_thumbnail"):
            path = relative_to(Path.cwd(), pl.col(name)) if relative else pl.col(name)
            return pl.when(path.str.contains(formula)).then("./" + path).otherwise(path).alias(name)
        text = pl.col(name)
        risky = text.str.contains(f"^'*{_FORMULA_START}") & ~text.str.contains(r"^[+-]?[\d.,() -]*$")
        return pl.when(risky).then("'" + text).otherwise(text).alias(name)

    return table.with_columns(safe(name) for name, dtype in table.schema.items() if dtype == pl.String)


def unescape_formulas(cells: pl.Series) -> pl.Series:
    """Remove the apostrophe that `escape_for_spreadsheets` puts before text that looks like a formula."""
    return cells.str.replace(f"^'('*{_FORMULA_START})", "$1")
