"""Requests to S3, Google Cloud Storage and Azure through obstore, which takes its credentials from the environment.

The library's own messages may quote a signed URL, so only the fixed sentences here are ever shown or stored.
"""

import os
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from curbside.errors import PhotoError, SourceError
from curbside.storage import atomic_write

if TYPE_CHECKING:
    from obstore import ObjectMeta

_CREDENTIALS = {
    "s3": "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION, or AWS_SKIP_SIGNATURE=true for a public bucket",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS, or GOOGLE_SKIP_SIGNATURE=true for a public bucket",
    "az": "AZURE_STORAGE_ACCOUNT_NAME, and AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_KEY",
}
NOT_FOUND, ACCESS_DENIED = "no such object", "access denied"
# These match obstore's messages, because it raises one type for most failures. The first match gives the cause.
_OBJECT_FAILURES = {
    r"404 Not Found": NOT_FOUND,
    r"401 Unauthorized|403 Forbidden": ACCESS_DENIED,
    r"non-2xx status code: 5\d\d": "the server failed: run again later",
}
_BUCKET_FAILURES = {
    r"(?i)token request|api/token|oauth2/token|credential|account must be|access ?key": "no credentials were accepted",
    r"(?i)redirect|AuthorizationHeaderMalformed": "it is in another region",
    r"(?i)illegal character|empty path segment": "a key has `.`, `..`, nothing or a control character between slashes",
}


class Bucket:
    """A bucket or container. A failure of one request raises `PhotoError`, and any other raises `SourceError`."""

    def __init__(self, scheme: str, name: str) -> None:
        try:
            from obstore.store import from_url
        except ImportError:
            raise SourceError(f'{scheme}:// needs an extra: pip install ".[cloud]"') from None
        self.url, self.advice = f"{scheme}://{name}", f"Check the name, and set {_CREDENTIALS[scheme]}."
        # Plain HTTP is used only if the user's environment names such an endpoint, as for a local MinIO.
        options: Any = {"allow_http": True, "timeout": "12h", "read_timeout": "60s"}
        retries: Any = {"max_retries": 2, "retry_timeout": timedelta(seconds=60)}
        with self._plain_errors():
            self._store = from_url(self.url, client_options=options, retry_config=retries)

    def list(self, prefix: str) -> Iterator["ObjectMeta"]:
        """Yield every object below a prefix, which is taken as a folder."""
        with self._plain_errors():
            for page in self._store.list(prefix or None, chunk_size=1000):
                yield from page

    def head(self, key: str) -> "ObjectMeta":
        """Return an object's size and version."""
        with self._plain_errors():
            return self._store.head(key)

    def fetch(self, key: str, file: Path, max_bytes: int | None = None) -> None:
        """Download an object to a file, and record its version for `is_current`."""
        with self._plain_errors():
            response = self._store.get(key)
            meta = response.meta
            if max_bytes and meta["size"] > max_bytes:
                raise PhotoError(f"oversized: over {max_bytes // 2**20} MiB")
            with atomic_write(file) as draft:
                with draft.open("wb") as stream:
                    stream.writelines(response.stream(min_chunk_size=2**20))
                modified = int(time.time()) * 10**9 + _version_stamp(meta)
                os.utime(draft, ns=(modified, modified))

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except (BaseError, FileNotFoundError, ValueError) as error:
            # A key or a URL in the message could otherwise match a pattern by chance.
            message = re.sub(r"(at location|for path) .*?(?= not found|: )|\S*(?<!/token)\?\S*", "", str(error))
            is_about_token = re.search(r"(?i)token request|/token", message)
            for pattern, cause in _OBJECT_FAILURES.items():
                if re.search(pattern, message) and not is_about_token:
                    raise PhotoError(cause) from None
            causes = (cause for pattern, cause in _BUCKET_FAILURES.items() if re.search(pattern, message))
            cause = next(causes, "the server can't be reached, or its answer is not understood")
            raise SourceError(f"{self.url} can't be read: {cause}. {self.advice}") from None


def is_current(file: Path, meta: "ObjectMeta") -> bool:
    """Return whether a file is the version of an object that `meta` describes."""
    try:
        status = file.stat()
    except OSError:
        return False
    return status.st_size == meta["size"] and status.st_mtime_ns % 10**9 == _version_stamp(meta)


def _version_stamp(meta: "ObjectMeta") -> int:
    """Return a hash of an object's version as a number of nanoseconds, in whole microseconds, below one second.

    It is stored as the fraction of the file's modification time, so a file and its version are replaced together.
    """
    version = (meta["e_tag"] or "").strip('"') or str(int(meta["last_modified"].timestamp()))
    return zlib.crc32(version.encode()) % 10**6 * 1000
