"""Files, sources, photos, placements, labels and tasks."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Float, ForeignKey, Integer, LargeBinary, String, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "files",
        Column("path", Text, primary_key=True),
        *(Column(name, BigInteger, nullable=False) for name in ("bytes", "modified")),
        Column("content", String(32), nullable=False),
        *(Column(name, Integer, nullable=False) for name in ("width", "height")),
        Column("signature", LargeBinary, nullable=False),
        Column("sharpness", Double, nullable=False),
    )
    op.create_table(
        "sources",
        Column("id", Integer, primary_key=True),
        Column("location", Text, nullable=False, unique=True),
        *(Column(name, Text, nullable=False) for name in ("field_names", "notes")),
    )
    op.create_table(
        "photos",
        Column("id", Integer, primary_key=True),
        Column("source", Integer, ForeignKey("sources.id"), nullable=False, index=True),
        Column("path", Text, nullable=False),
        Column("status", String(8), nullable=False),
        *(Column(name, Text) for name in ("reason", "class_folder", "subfolder", "rows", "url", "fields")),
        Column("cropped", Boolean),
        Column("given_split", String(10)),
        *(Column(name, Float) for name in ("x1", "y1", "x2", "y2")),
    )
    op.create_table(
        "placements",
        Column("scheme", String(16), primary_key=True),
        Column("content", String(32), primary_key=True),
        Column("split", String(10), nullable=False),
    )
    op.create_table(
        "labels",
        Column("id", Integer, primary_key=True),
        Column("task", Text, nullable=False),
        Column("content", String(32), nullable=False),
        Column("value", Text),
        Column("source", String(8), nullable=False),
        Column("confidence", Float),
        Column("screen", String(8)),
    )
    op.create_table("tasks", Column("name", String(200), primary_key=True), Column("definition", Text, nullable=False))
    op.bulk_insert(op.create_table("revision", Column("number", BigInteger, nullable=False)), [{"number": 0}])
