"""Expansion of the glob and brace patterns that name several files, such as `shards/{000..127}.tar`."""

import glob
import os

from curbside.errors import SourceError

MAX_BRACE_NAMES = 100_000


def expand_braces(pattern: str) -> list[str]:
    """Return the names that a pattern's braces stand for, as a shell expands them."""
    if "{" not in pattern:
        return [pattern]
    import bracex

    try:
        return list(bracex.expand(pattern.replace(os.sep, "/"), limit=MAX_BRACE_NAMES))
    except (bracex.ExpansionLimitException, RecursionError):
        raise SourceError(f"The braces in {pattern} stand for over {MAX_BRACE_NAMES:,} names.") from None


def match_files(pattern: str) -> list[str]:
    """Return the files that a pattern matches. A name from braces must exist, so that no shard is missed unnoticed."""
    files = []
    for name in expand_braces(os.path.expanduser(pattern)):
        if "*" in name:
            files += sorted(filter(os.path.isfile, glob.glob(name, recursive=True)))
        elif os.path.isfile(name):
            files.append(name)
        else:
            raise SourceError(f"{os.path.abspath(name)} doesn't exist.")
    return list(dict.fromkeys(files))
