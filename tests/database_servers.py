"""Database servers for the tests and benchmarks, each in a temporary folder, on a socket there or on a loopback port.

Each `run_*` function yields an engine for the server. Unless it is `durable`, the server doesn't wait for the disk.
"""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager

import sqlalchemy as sa

INITDB = shutil.which("initdb") or next(iter(glob.glob("/usr/lib/postgresql/*/bin/initdb")), None)
MARIADBD = shutil.which("mariadbd", path=os.environ["PATH"] + ":/usr/sbin")
MYSQLD = os.environ.get("CURBSIDE_MYSQLD")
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


@contextmanager
def run_postgresql(durable=False):
    set_up = [INITDB, "-D", "{}/data", "-U", "admin", "-E", "UTF8", "--no-locale", "--no-sync"]
    command = [os.path.join(os.path.dirname(INITDB), "postgres"), "-D", "{}/data", "-k", "{}", "-h", ""]
    command += [] if durable else ["-F"]
    with (
        run_server(set_up, command, "postgresql+psycopg://admin@/postgres?host={}") as engine,
        engine.connect() as connection,
    ):
        connection.exec_driver_sql(f"CREATE USER curb SUPERUSER PASSWORD '{PASSWORD}'")
        yield engine


@contextmanager
def run_mariadb(durable=False):
    set_up = [
        "mariadb-install-db",
        "--no-defaults",
        "--datadir={}/data",
        "--auth-root-authentication-method=normal",
        "--skip-test-db",
    ]
    command = [MARIADBD, "--no-defaults", "--datadir={}/data", "--socket={}/socket", "--skip-networking"]
    command += [] if durable else ["--innodb-flush-log-at-trx-commit=0"]
    with (
        run_server(set_up, command, "mysql+pymysql://root@/?unix_socket={}/socket") as engine,
        engine.connect() as connection,
    ):
        connection.exec_driver_sql(f"GRANT ALL ON *.* TO curb@localhost IDENTIFIED BY '{PASSWORD}'")
        yield engine


@contextmanager
def run_mysql(durable=False):
    """MySQL itself, set up like a hosted server: over TCP, and with a primary key required on every table."""
    server = [MYSQLD, "--no-defaults", "--datadir={}/data", "--skip-log-bin"]
    server += [] if durable else ["--innodb-flush-method=nosync", "--innodb-doublewrite=OFF"]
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


def create_database(engine):
    """Make an empty database on a server, and return its URL."""
    name = f"d{uuid.uuid4().hex}"
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}" + " CHARACTER SET utf8mb4" * (engine.name == "mysql"))
    return engine.url.set(username="curb", password=PASSWORD, database=name)
