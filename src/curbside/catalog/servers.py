"""Database servers by URL: a workspace's catalog on one, and a user's own tables. No password leaves this module."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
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
_READ_ONLY = {
    "postgresql": "SET TRANSACTION READ ONLY",
    "mysql": "SET SESSION TRANSACTION READ ONLY",
    "sqlite": "PRAGMA query_only = ON",
}
_ROWS_PER_FETCH = 20_000


def catalog_url(root: Path) -> sa.URL:
    """A workspace remembers its server, so that forgetting the variable can't start an empty catalog beside it."""
    marker, given = root / SERVER_FILE, os.environ.get("CURBSIDE_CATALOG")
    known = marker.read_text(encoding="utf-8").strip() if marker.is_file() else None
    if not (text := given or known):
        return sa.URL.create("sqlite", database=str(root / CATALOG_FILE))
    url = _parsed(text, WorkspaceError)
    if (root / CATALOG_FILE).exists() or (known and _parsed(known, WorkspaceError).database != url.database):
        raise WorkspaceError(
            f"{root} has its catalog in {known or CATALOG_FILE}. Unset CURBSIDE_CATALOG, or use a new workspace."
        )
    return url


def remember(root: Path, url: sa.URL) -> None:
    if url.database != str(root / CATALOG_FILE) and not (root / SERVER_FILE).exists():
        with atomic_write(root / SERVER_FILE) as draft:
            draft.write_text(shown(url) + "\n", encoding="utf-8")


def engine_for(url: sa.URL, failure: type[CurbsideError]) -> sa.Engine:
    if url.get_backend_name() != "sqlite":
        try:
            return sa.create_engine(url, pool_pre_ping=True, hide_parameters=True)
        except ImportError:
            raise failure('A database server needs an extra: pip install ".[databases]"') from None
    # SQLite's default journal, not WAL, which fails on network drives.
    engine = sa.create_engine(url, connect_args={"timeout": 600}, poolclass=sa.NullPool)
    # Python's driver would begin a transaction only at the first INSERT, leaving migrations outside it.
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine


@contextmanager
def errors_named(url: sa.URL, failure: type[CurbsideError]) -> Iterator[None]:
    try:
        yield
    except sa.exc.DBAPIError as error:
        cause = (str(error.orig).strip().splitlines() or ["the connection broke"])[0].rstrip(".")
        for secret in filter(None, (url.password, *(value for name, value in url.query.items() if _is_secret(name)))):
            cause = cause.replace(str(secret), "***")
        raise failure(f"{shown(url)} can't be used: {cause}.") from None


def query_table(address: str, query: str | None) -> tuple[str, pl.DataFrame]:
    """The database's name without its password, and the query's rows as text."""
    url = _parsed(address, SourceError)
    if not query:
        raise SourceError(f"{shown(url)} needs --query, a SELECT that gives paths or URLs and any other fields.")
    if url.get_backend_name() == "sqlite" and not Path(url.database or "").is_file():
        raise SourceError(f"{url.database} doesn't exist.")
    engine = engine_for(url, SourceError)
    with errors_named(url, SourceError), engine.connect() as connection:
        connection.exec_driver_sql(_READ_ONLY[url.get_backend_name()])
        result = connection.exec_driver_sql(query, execution_options={"stream_results": True, "no_parameters": True})
        names = list(result.keys()) if result.returns_rows else []
        if not names or len(set(names)) < len(names):
            raise SourceError("--query must give rows, with a different name for each column.")
        schema = dict.fromkeys(names, pl.String)
        parts = [
            pl.DataFrame([[None if cell is None else str(cell) for cell in row] for row in rows], schema, orient="row")
            for rows in result.partitions(_ROWS_PER_FETCH)
        ]
    engine.dispose()
    return shown(url), pl.concat([pl.DataFrame(schema=schema), *parts])


def shown(url: sa.URL) -> str:
    query = {name: value for name, value in url.query.items() if not _is_secret(name)}
    return sa.URL.create(
        url.get_backend_name(), url.username, None, url.host, url.port, url.database, query
    ).render_as_string()


def _is_secret(name: str) -> bool:
    return "pass" in name.lower()


def _parsed(text: str, failure: type[CurbsideError]) -> sa.URL:
    try:
        url = sa.make_url(text)
        if "@" in (url.host or "") + (url.database or "") and url.get_backend_name() != "sqlite":
            raise ValueError  # a password with an @ of its own, whose end would be taken for the host
        url = url.set(drivername=_DRIVERS[url.get_backend_name()])
    except (sa.exc.ArgumentError, ValueError, KeyError):
        raise failure(
            "A database's URL is like postgresql://user@host/name or mysql://user@host/name, with any password "
            "in CURBSIDE_DB_PASSWORD."
        ) from None
    password = url.password or os.environ.get("CURBSIDE_DB_PASSWORD")
    return url if url.get_backend_name() == "sqlite" else url.set(password=password)
