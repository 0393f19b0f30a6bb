"""Database servers of the tests' own, each in a temporary folder, on a socket there or on a loopback port."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager

import pytest
import sqlalchemy as sa

PASSWORD = "s3cret-Word"


@contextmanager
def run_server(set_up, command, url):
    user = "nobody" if os.geteuid() == 0 else None  # neither runs as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        subprocess.run([part.format(folder) for part in set_up], check=True, **options)
        with subprocess.Popen([part.format(folder) for part in command], **options) as server:
            engine = sa.create_engine(url.format(folder), isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
            try:
                for _ in range(300):
                    try:
                        engine.connect().close()
                        break
                    except sa.exc.OperationalError:
                        time.sleep(0.1)
                yield engine
            finally:
                server.send_signal(3)


@pytest.fixture(scope="session")
def postgresql(require):
    initdb = require(
        shutil.which("initdb") or next(iter(glob.glob("/usr/lib/postgresql/*/bin/initdb")), None), "PostgreSQL"
    )
    set_up = [initdb, "-D", "{}/data", "-U", "admin", "-E", "UTF8", "--no-locale", "--no-sync"]
    command = [os.path.join(os.path.dirname(initdb), "postgres"), "-D", "{}/data", "-k", "{}", "-h", "", "-F"]
    with (
        run_server(set_up, command, "postgresql+psycopg://admin@/postgres?host={}") as engine,
        engine.connect() as connection,
    ):
        connection.exec_driver_sql(f"CREATE USER curb SUPERUSER PASSWORD '{PASSWORD}'")
        yield engine


@pytest.fixture(scope="session")
def mariadb(require):
    server = require(shutil.which("mariadbd", path=os.environ["PATH"] + ":/usr/sbin"), "MariaDB")
    set_up = [
        "mariadb-install-db",
        "--no-defaults",
        "--datadir={}/data",
        "--auth-root-authentication-method=normal",
        "--skip-test-db",
    ]
    command = [server, "--no-defaults", "--datadir={}/data", "--socket={}/socket", "--skip-networking"]
    with (
        run_server(set_up, command, "mysql+pymysql://root@/?unix_socket={}/socket") as engine,
        engine.connect() as connection,
    ):
        connection.exec_driver_sql(f"GRANT ALL ON *.* TO curb@localhost IDENTIFIED BY '{PASSWORD}'")
        yield engine


@pytest.fixture(scope="session")
def mysql(require):
    """MySQL itself, set up like a hosted server: over TCP, and with a primary key required on every table."""
    server = [require(os.environ.get("CURBSIDE_MYSQLD"), "MySQL's mysqld, in CURBSIDE_MYSQLD"), "--no-defaults"]
    server += ["--datadir={}/data", "--skip-log-bin", "--innodb-flush-method=nosync", "--innodb-doublewrite=OFF"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [*server, "--socket={}/socket", "--bind-address=127.0.0.1", f"--port={port}", "--mysqlx=OFF"]
    # Without TLS, the default authentication encrypts the password with RSA.
    command += ["--tls-version=", "--sql-require-primary-key=ON", "--skip-name-resolve"]
    with (
        run_server(
            [*server, "--initialize-insecure"], command, "mysql+pymysql://root@/?unix_socket={}/socket"
        ) as engine,
        engine.connect() as connection,
    ):
        connection.exec_driver_sql(f"CREATE USER curb@'127.0.0.1' IDENTIFIED BY '{PASSWORD}'")
        connection.exec_driver_sql("GRANT ALL ON *.* TO curb@'127.0.0.1'")
        url = f"mysql+pymysql://curb:{PASSWORD}@127.0.0.1:{port}"
        yield sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)


@pytest.fixture(params=["sqlite", "postgresql", "mariadb", pytest.param("mysql", marks=pytest.mark.mysql)])
def database(request, tmp_path):
    """The URL of an empty database, with its driver."""
    if request.param == "sqlite":
        return sa.make_url(f"sqlite:///{tmp_path}/own.db")
    engine, name = request.getfixturevalue(request.param), f"d{uuid.uuid4().hex}"
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}" + " CHARACTER SET utf8mb4" * (engine.name == "mysql"))
    return engine.url.set(username="curb", password=PASSWORD, database=name)


@pytest.fixture
def typed(database):
    """The same as a user would write it."""
    return database.set(drivername=database.get_backend_name()).render_as_string(hide_password=False)
