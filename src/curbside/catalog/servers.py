"""Access to databases by URL, both for a workspace's catalog and for a user's tables.

No message or file that this module produces contains a password.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path

import polars as pl
import sqlalchemy as sa

from curbside.errors import CurbsideError, SourceError, WorkspaceError
from curbside.storage import CATALOG_FILE, SERVER_FILE, atomic_write

_DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
    "sqlite": "sqlite",
}
_READ_ONLY_STATEMENTS = {
    "postgresql": "SET TRANSACTION READ ONLY",
    "mysql": "SET SESSION TRANSACTION READ ONLY",
    "sqlite": "PRAGMA query_only = ON",
}
_ROWS_PER_FETCH = 20_000


def catalog_url(root: Path) -> sa.URL:
    """Return the URL of a workspace's catalog: `CURBSIDE_CATALOG`, or its recorded server, or else its SQLite file.

    It is an error for the variable to name another database than the one that the workspace already uses.
    """
    server_file = root / SERVER_FILE
    recorded = server_file.read_text(encoding="utf-8").strip() if server_file.is_file() else None
    address = os.environ.get("CURBSIDE_CATALOG") or recorded
    if not address:
        return sa.URL.create("sqlite", database=str(root / CATALOG_FILE))
    url = _parse_url(address, WorkspaceError)
    if (root / CATALOG_FILE).exists() or (recorded and _parse_url(recorded, WorkspaceError).database != url.database):
        raise WorkspaceError(
            f"{root} has its catalog in {recorded or CATALOG_FILE}. Unset CURBSIDE_CATALOG, or use a new workspace."
        )
    return url


def record_catalog_url(root: Path, url: sa.URL) -> None:
    """Record a catalog's server in the workspace, so that a run without `CURBSIDE_CATALOG` starts no empty catalog."""
    if url.database != str(root / CATALOG_FILE) and not (root / SERVER_FILE).exists():
        with atomic_write(root / SERVER_FILE) as draft:
            draft.write_text(_redact_url(url) + "\n", encoding="utf-8")


def create_engine(url: sa.URL, error_type: type[CurbsideError]) -> sa.Engine:
    """Create the SQLAlchemy engine for a URL. Raise `error_type` if its driver isn't installed."""
    if url.get_backend_name() != "sqlite":
        try:
            return sa.create_engine(
                url,
                # PostgreSQL would keep the plan of a prepared statement, made for a small table, as the table grows.
                connect_args={"prepare_threshold": None} if url.get_backend_name() == "postgresql" else {},
                pool_pre_ping=True,
                hide_parameters=True,
                isolation_level="REPEATABLE READ",  # As in SQLite, all the queries of a transaction see the same state.
                query_cache_size=0,  # A statement for MySQL may spell out a thousand keys, and is never repeated.
            )
        except ImportError:
            raise error_type('A database server needs an extra: pip install ".[databases]"') from None
    # SQLite keeps its default journal, because write-ahead logging fails on network drives.
    engine = sa.create_engine(url, connect_args={"timeout": 600}, poolclass=sa.NullPool)
    # Python's driver would begin a transaction only at the first INSERT, leaving migrations outside it.
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine


@contextmanager
def translate_errors(url: sa.URL, error_type: type[CurbsideError]) -> Iterator[None]:
    """Raise a database driver's errors as `error_type`, in one line that names the database and hides any password."""
    try:
        yield
    except sa.exc.DBAPIError as error:
        cause = (str(error.orig).strip().splitlines() or ["the connection broke"])[0].rstrip(".")
        secrets = [url.password, *(value for name, value in url.query.items() if _is_secret_parameter(name))]
        for secret in filter(None, secrets):
            cause = cause.replace(str(secret), "***")
        raise error_type(f"{_redact_url(url)} can't be used: {cause}.") from None


def query_table(address: str, query: str | None) -> tuple[str, pl.DataFrame]:
    """Run a user's query in a read-only transaction. Return the URL without its password, and the rows as text."""
    url = _parse_url(address, SourceError)
    if not query:
        raise SourceError(f"{_redact_url(url)} needs --query, a SELECT that gives paths or URLs and any other fields.")
    if url.get_backend_name() == "sqlite" and not Path(url.database or "").is_file():
        raise SourceError(f"{url.database} doesn't exist.")
    engine = create_engine(url, SourceError)
    with translate_errors(url, SourceError), engine.connect() as connection:
        connection.exec_driver_sql(_READ_ONLY_STATEMENTS[url.get_backend_name()])
        result = connection.exec_driver_sql(query, execution_options={"stream_results": True, "no_parameters": True})
        names = list(result.keys()) if result.returns_rows else []
        if not names or len(set(names)) < len(names):
            raise SourceError("--query must give rows, with a different name for each column.")
        batches = [
            pl.DataFrame({name: _as_text(map(itemgetter(index), rows)) for index, name in enumerate(names)})
            for rows in result.partitions(_ROWS_PER_FETCH)
        ]
    engine.dispose()
    return _redact_url(url), pl.concat([pl.DataFrame(schema=dict.fromkeys(names, pl.String)), *batches])


def _as_text(cells: Iterable[object]) -> pl.Series:
    """Return a column of text in which each distinct value is stored once, since fields mostly repeat."""
    codes: dict[str | None, int] = {}
    indices = [codes.setdefault(None if cell is None else str(cell), len(codes)) for cell in cells]
    return pl.Series(list(codes), dtype=pl.String).gather(indices)


def _redact_url(url: sa.URL) -> str:
    """Return a URL as a user would write it, without its driver or any password."""
    query = {name: value for name, value in url.query.items() if not _is_secret_parameter(name)}
    redacted = sa.URL.create(url.get_backend_name(), url.username, None, url.host, url.port, url.database, query)
    return redacted.render_as_string()


def _is_secret_parameter(name: str) -> bool:
    return "pass" in name.lower()


def _parse_url(address: str, error_type: type[CurbsideError]) -> sa.URL:
    """Parse a database URL, and add its driver and any password from `CURBSIDE_DB_PASSWORD`.

    The error for a malformed URL doesn't repeat it, because it may hold a password.
    """
    try:
        url = sa.make_url(address)
        if "@" in (url.host or "") + (url.database or "") and url.get_backend_name() != "sqlite":
            raise ValueError  # The password contains an @, so the rest of it has been taken for the host.
        url = url.set(drivername=_DRIVERS[url.get_backend_name()])
    except (sa.exc.ArgumentError, ValueError, KeyError):
        raise error_type(
            "A database's URL is like postgresql://user@host/name or mysql://user@host/name, with any password "
            "in CURBSIDE_DB_PASSWORD."
        ) from None
    password = url.password or os.environ.get("CURBSIDE_DB_PASSWORD")
    return url if url.get_backend_name() == "sqlite" else url.set(password=password)
