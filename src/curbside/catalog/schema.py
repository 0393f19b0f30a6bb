"""The catalog's tables as they are now. Each change to them needs a migration."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    ForeignKey,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    insert,
)

from curbside.catalog.kinds import ID, KEY, TEXT

VERSION = "0003"  # the latest migration

metadata = MetaData()

# Paths are absolute, or relative to the workspace for files inside it, so that it can be moved.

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

sources = Table(
    "sources",
    metadata,
    Column("id", ID, primary_key=True),
    Column("location", KEY, nullable=False, unique=True),
    Column("photos", BigInteger, nullable=False),
    Column("digest", String(16), nullable=False),
    Column("field_names", TEXT, nullable=False),
    Column("notes", TEXT, nullable=False),
)

photos = Table(
    "photos",
    metadata,
    Column("id", ID, primary_key=True),
    Column("source", ForeignKey("sources.id"), nullable=False, index=True),
    Column("path", TEXT, nullable=False),
    Column("status", String(8), nullable=False),
    Column("reason", TEXT),
    Column("class_folder", TEXT),
    Column("subfolder", TEXT),
    Column("given_split", String(10)),
    *(Column(name, Double) for name in ("x1", "y1", "x2", "y2")),
    Column("rows", TEXT),
    Column("url", TEXT),
    Column("cropped", Boolean),
    Column("fields", TEXT),
)

# A scheme is one way of splitting: a label, shares, and any chosen groups and strata.
placements = Table(
    "placements",
    metadata,
    Column("scheme", String(16), primary_key=True),
    Column("content", String(32), primary_key=True),
    Column("split", String(10), nullable=False),
)

# Only ever added to, so it is also the history. The latest row of each source counts.
labels = Table(
    "labels",
    metadata,
    Column("id", ID, primary_key=True),
    Column("task", TEXT, nullable=False),
    Column("content", String(32), nullable=False),
    Column("value", TEXT),
    Column("source", String(8), nullable=False),  # person, imported or model
    Column("confidence", Double),
    Column("screen", String(8)),  # where in the labelling app a person gave it
    Column("action", BigInteger),  # the action that wrote it, or whose undoing did
    Column("previous_value", TEXT),  # what the action replaced from the same source
    Column("previous_confidence", Double),
)

# The steps that can be undone. `catalog.actions.Action` describes the columns.
actions = Table(
    "actions",
    metadata,
    Column("id", ID, primary_key=True),
    *(Column(name, TEXT, nullable=False) for name in ("task", "description", "details")),
    *(Column(name, TEXT) for name in ("tab", "definition_before", "definition_after")),
    Column("status", String(8), nullable=False),
    Column("after_label", BigInteger, nullable=False),
)

tasks = Table(
    "tasks",
    metadata,
    Column("name", KEY, primary_key=True),
    Column("definition", TEXT, nullable=False),
)

# One row, which counts the changes to files and sources.
revision = Table("revision", metadata, Column("number", BigInteger, primary_key=True, autoincrement=False))

version = Table("alembic_version", MetaData(), Column("version_num", String(32), primary_key=True))


def create(connection: Connection) -> None:
    """A new catalog needs no migrations, and so starts without loading Alembic."""
    metadata.create_all(connection)
    version.create(connection, checkfirst=True)
    connection.execute(insert(revision), {"number": 0})
    connection.execute(insert(version), {"version_num": VERSION})


def upgrade(connection: Connection) -> bool:
    """False if the catalog is at a version that no migration here knows."""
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
