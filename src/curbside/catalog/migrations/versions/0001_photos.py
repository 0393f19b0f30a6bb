"""Create the tables for files, sources, photos, placements, labels and tasks."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Integer, LargeBinary, String

from curbside.catalog.column_types import ID, KEY, TEXT

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "files",
        Column("path", KEY, primary_key=True),
        *(Column(name, BigInteger, nullable=False) for name in ("bytes", "modified")),
        Column("content", String(32), nullable=False),
        *(Column(name, Integer, nullable=False) for name in ("width", "height")),
        Column("signature", LargeBinary, nullable=False),
        Column("sharpness", Double, nullable=False),
    )
    op.create_table(
        "sources",
        Column("id", ID, primary_key=True),
        Column("location", KEY, nullable=False, unique=True),
        Column("photos", BigInteger, nullable=False),
        Column("digest", String(16), nullable=False),
        *(Column(name, TEXT, nullable=False) for name in ("field_names", "notes")),
    )
    op.create_table(
        "photos",
        Column("id", ID, primary_key=True),
        Column("source", ID, ForeignKey("sources.id"), nullable=False, index=True),
        Column("path", TEXT, nullable=False),
        Column("status", String(8), nullable=False),
        *(Column(name, TEXT) for name in ("reason", "class_folder", "subfolder", "rows", "url", "fields")),
        Column("cropped", Boolean),
        Column("given_split", String(10)),
        *(Column(name, Double) for name in ("x1", "y1", "x2", "y2")),
    )
    op.create_table(
        "placements",
        Column("scheme", String(16), primary_key=True),
        Column("content", String(32), primary_key=True),
        Column("split", String(10), nullable=False),
    )
    op.create_table(
        "labels",
        Column("id", ID, primary_key=True),
        Column("task", TEXT, nullable=False),
        Column("content", String(32), nullable=False),
        Column("value", TEXT),
        Column("source", String(8), nullable=False),
        Column("confidence", Double),
        Column("screen", String(8)),
    )
    op.create_table("tasks", Column("name", KEY, primary_key=True), Column("definition", TEXT, nullable=False))
    op.bulk_insert(op.create_table("revision", Column("number", BigInteger, nullable=False)), [{"number": 0}])
