"""Helpers for stored files: atomic writes, stable hashes, paths that survive a move, and spreadsheet-safe text."""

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
# These are alternatives for a regular expression: the URL schemes of cloud storage, and of every remote photo.
CLOUD_SCHEMES = "s3|gs|az"
REMOTE_SCHEMES = f"https?|{CLOUD_SCHEMES}"
CATALOG_BYTES_PER_PHOTO = 900
# Raise this when a change to decoding, a graph builder or the search for duplicates alters what is cached.
_CACHE_REVISION = 3
_ABSOLUTE_START = rf"^(?:([A-Za-z]:)?[/\\]|(?i:{REMOTE_SCHEMES})://)"
_FORMULA_START = r"[=+\-@\t\r]"
_SPARE_BYTES, _MIN_FREE_BYTES = 2**26, 2**20


def is_workspace(folder: Path | str) -> bool:
    """Return whether a folder holds a workspace's catalog, or the address of one on a server."""
    return any(os.path.exists(os.path.join(folder, name)) for name in (CATALOG_FILE, SERVER_FILE))


def is_occupied(path: Path) -> bool:
    """Return whether writing a folder at this path would replace anything."""
    return path.exists() and (not path.is_dir() or any(path.iterdir()))


def free_bytes(folder: Path) -> int:
    """Return the free space on the disk that holds a folder, or that will hold it."""
    return shutil.disk_usage(next(ancestor for ancestor in (folder, *folder.parents) if ancestor.exists())).free


def require_disk_space(folder: Path, size: float, purpose: str) -> None:
    """Raise `WorkspaceError` unless `size` bytes fit in the folder, so that a long job fails before it starts."""
    free = free_bytes(folder)
    if size > max(free - _SPARE_BYTES, 0):
        raise WorkspaceError(
            f"{purpose} needs about {size / 1e6:,.0f} MB in {folder}, which has {free / 1e6:,.0f} MB free. Make room."
        )


@contextmanager
def reporting_full_disk(folder: Path, target: Path) -> Iterator[None]:
    """Raise one `OSError` that names `target` if the block fails on a full disk, for which each library has its own."""
    try:
        yield
    except Exception as error:
        if shutil.disk_usage(folder).free < _MIN_FREE_BYTES:
            raise OSError(errno.ENOSPC, "The disk is full. Make room and run again", str(target)) from error
        raise


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """Yield a hidden path at which to make a file or folder, which replaces `target` if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    previous = draft.with_suffix(".old")
    try:
        with reporting_full_disk(target.parent, target):
            yield draft
            if draft.is_dir() and target.is_dir():
                target.rename(previous)
            draft.replace(target)
        shutil.rmtree(previous, ignore_errors=True)
    except OSError as error:
        if error.filename in (draft, str(draft)):
            error.filename = str(target)
        raise
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        elif draft.exists():
            draft.unlink()


def fingerprint(*parts: object) -> str:
    """Return a short hash that is the same in every release. Parts must have a complete `repr`, or be bytes."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes) else repr(part).encode())
    return digest.hexdigest()[:16]


def file_sha256(file: Path) -> str:
    """Return the SHA-256 of a file's bytes, in hexadecimal."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def cache_key(*parts: object) -> str:
    """Return the name of the cache entry that the current revision of the code computes from these parts."""
    return fingerprint([_CACHE_REVISION, *(fingerprint(part) for part in parts)])


def relative_to(folder: Path, paths: pl.Expr) -> pl.Expr:
    """Make the paths that lie inside `folder` relative to it. The others stay absolute."""
    return paths.str.strip_prefix(os.path.join(folder, ""))


def resolve_against(folder: Path, paths: pl.Expr) -> pl.Expr:
    """Undo `relative_to`: join relative paths to `folder`, and leave absolute paths and URLs as they are."""
    prefix = pl.when(paths.str.contains(_ABSOLUTE_START)).then(pl.lit("")).otherwise(pl.lit(os.path.join(folder, "")))
    return (prefix + paths).alias(paths.meta.output_name())


def with_absolute_paths(table: pl.DataFrame, folder: Path) -> pl.DataFrame:
    """Apply `resolve_against` to the column `path`, if the table has one. Its text isn't copied if nothing changes."""
    if "path" not in table.columns or table["path"].str.contains(_ABSOLUTE_START).all():
        return table
    return table.with_columns(resolve_against(folder, pl.col("path")))


def escape_for_spreadsheets(table: pl.DataFrame, relative: bool = True) -> pl.DataFrame:
    """Escape every text cell that a spreadsheet would run as a formula.

    With `relative`, paths inside the current folder are also made relative to it.
    """
    formula = f"^{_FORMULA_START}"

    def escape(name: str) -> pl.Expr:
        if name in ("path", "duplicate_of", "best_thumbnail"):
            path = relative_to(Path.cwd(), pl.col(name)) if relative else pl.col(name)
            return pl.when(path.str.contains(formula)).then("./" + path).otherwise(path).alias(name)
        text = pl.col(name)
        risky = text.str.contains(f"^'*{_FORMULA_START}") & ~text.str.contains(r"^[+-]?[\d.,() -]*$")
        return pl.when(risky).then("'" + text).otherwise(text).alias(name)

    return table.with_columns(escape(name) for name, dtype in table.schema.items() if dtype == pl.String)


def unescape_formulas(cells: pl.Series) -> pl.Series:
    """Remove the apostrophe that `escape_for_spreadsheets` puts before text that looks like a formula."""
    return cells.str.replace(f"^'('*{_FORMULA_START})", "$1")


def absolute_path(path: str | os.PathLike[str]) -> Path:
    """Return the path made absolute, with `~` expanded and with links left unresolved."""
    return Path(os.path.abspath(os.path.expanduser(path)))
