import sqlite3

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from curbside.catalog.catalog import Catalog
from curbside.catalog.schema import metadata
from curbside.errors import WorkspaceError


def test_migrations_arrive_at_the_schema(tmp_path):
    Catalog(tmp_path)
    with sa.create_engine(f"sqlite:///{tmp_path}/curbside.sqlite").connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_newer_or_damaged_catalog_is_refused(tmp_path):
    Catalog(tmp_path)
    with sqlite3.connect(tmp_path / "curbside.sqlite") as connection:
        connection.execute("update alembic_version set version_num = '9999'")
    with pytest.raises(WorkspaceError, match="newer"):
        Catalog(tmp_path)
    (tmp_path / "curbside.sqlite").write_bytes(b"junk" * 100)
    with pytest.raises(WorkspaceError, match="not a database"):
        Catalog(tmp_path)
