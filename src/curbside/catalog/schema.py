"""The current tables of the catalog. Each change to them needs a migration in `migrations/versions`.

Paths are absolute, except that those inside the workspace are relative to it, so that the workspace can be moved.
"""

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    insert,
)

from curbside.catalog.column_types import BLOB, ID, KEY, TEXT

VERSION = "0004"  # This is the latest migration.

metadata = MetaData()

# This caches the scan of each file, which is valid while its size in `bytes` and its `modified` time are unchanged.
files = Table(
    "files",
    metadata,
    Column("path", KEY, primary_key=True),
    Column("bytes", BigInteger, nullable=False),
    Column("modified", BigInteger, nullable=False),
    Column("content", String(32), nullable=False),
    Column("width", Integer, nullable=False),
    Column("height", Integer, nullable=False),
    Column("signature", LargeBinary, nullable=False),
    Column("sharpness", Double, nullable=False),
)

# This lists the added sources. `blocks` is a JSON list of the digest and the row count of each block, in order.
sources = Table(
    "sources",
    metadata,
    Column("id", ID, primary_key=True),
    Column("location", KEY, nullable=False, unique=True),
    Column("photos", BigInteger, nullable=False),
    Column("notes", TEXT, nullable=False),
    Column("blocks", TEXT),
)

# This holds each source's photo table, in the form that `catalog.photo_blocks` describes.
photo_blocks = Table(
    "photo_blocks",
    metadata,
    Column("source", ForeignKey("sources.id"), primary_key=True),
    Column("digest", String(16), primary_key=True),
    Column("part", Integer, primary_key=True, autoincrement=False),
    Column("data", BLOB, nullable=False),
)

# This records each photo's split. A scheme is a hash of the choices that define a split: see `split_scheme_id`.
placements = Table(
    "placements",
    metadata,
    Column("scheme", String(16), primary_key=True),
    Column("content", String(32), primary_key=True),
    Column("split", String(10), nullable=False),
    sqlite_with_rowid=False,  # Otherwise SQLite stores the key twice.
)

LABEL_SOURCES = ("person", "imported", "model")

# Rows are only ever appended here, so this is also the label history. The latest row from each source counts.
labels = Table(
    "labels",
    metadata,
    Column("id", ID, primary_key=True),
    Column("task", TEXT, nullable=False),
    Column("content", String(32), nullable=False),
    Column("value", TEXT),
    Column("source", String(8), nullable=False),  # This is one of `LABEL_SOURCES`.
    Column("confidence", Double),
    Column("screen", String(8)),  # This is the screen of the labelling app on which a person gave the label.
    Column("action", BigInteger),  # This is the action that wrote the row, or whose undoing did.
    Column("previous_value", TEXT),  # This is the label from the same source that the action replaced.
    Column("previous_confidence", Double),
    Index("ix_labels_content", "content"),
    Index("ix_labels_source", "source", "id"),
    Index("ix_labels_task", "task", "source", "id", mysql_length={"task": 100}),
)

# This logs the steps that can be undone. `catalog.actions.Action` describes the columns.
actions = Table(
    "actions",
    metadata,
    Column("id", ID, primary_key=True),
    *(Column(name, TEXT, nullable=False) for name in ("task", "description", "details")),
    *(Column(name, TEXT) for name in ("tab", "definition_before", "definition_after")),
    Column("status", String(8), nullable=False),
    Column("after_label", BigInteger, nullable=False),
)

# This holds each labelling task's definition as JSON.
tasks = Table(
    "tasks",
    metadata,
    Column("name", KEY, primary_key=True),
    Column("definition", TEXT, nullable=False),
)

# This has one row, which counts the changes to files and sources.
revision = Table("revision", metadata, Column("number", BigInteger, primary_key=True, autoincrement=False))

version = Table("alembic_version", MetaData(), Column("version_num", String(32), primary_key=True))


def create(connection: Connection) -> None:
    """Create the current tables in an empty database. This runs no migrations, because Alembic is slow to import."""
    metadata.create_all(connection)
    version.create(connection, checkfirst=True)
    connection.execute(insert(revision), {"number": 0})
    connection.execute(insert(version), {"version_num": VERSION})


def upgrade(connection: Connection) -> bool:
    """Run the pending migrations. Return False if the catalog is at a version that this release doesn't know."""
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "curbside.catalog:migrations")
    try:
        command.upgrade(config, "head")
    except CommandError:
        return False
    return True
