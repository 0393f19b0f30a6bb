"""An empty database of each kind."""

import pytest
import sqlalchemy as sa

import database_servers


@pytest.fixture(scope="session")
def postgresql(require):
    require(database_servers.INITDB, "PostgreSQL")
    with database_servers.run_postgresql() as engine:
        yield engine


@pytest.fixture(scope="session")
def mariadb(require):
    require(database_servers.MARIADBD, "MariaDB")
    with database_servers.run_mariadb() as engine:
        yield engine


@pytest.fixture(scope="session")
def mysql(require):
    require(database_servers.MYSQLD, "MySQL's mysqld, in CURBSIDE_MYSQLD")
    with database_servers.run_mysql() as engine:
        yield engine


@pytest.fixture(params=["sqlite", "postgresql", "mariadb", pytest.param("mysql", marks=pytest.mark.mysql)])
def database(request, tmp_path):
    """The URL of an empty database, with its driver."""
    if request.param == "sqlite":
        return sa.make_url(f"sqlite:///{tmp_path}/own.db")
    return database_servers.create_database(request.getfixturevalue(request.param))


@pytest.fixture
def typed(database):
    """The same as a user would write it."""
    return database.set(drivername=database.get_backend_name()).render_as_string(hide_password=False)


@pytest.fixture
def root(typed, tmp_path, monkeypatch):
    """The folder of a new workspace whose catalog is in that database."""
    monkeypatch.setenv("CURBSIDE_CATALOG", typed)
    return tmp_path / "w"
