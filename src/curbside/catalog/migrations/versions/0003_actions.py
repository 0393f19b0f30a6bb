"""Add the action log, and store with each label the action that wrote it and the label that it replaced."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, String, inspect

from curbside.catalog.column_types import ID, TEXT

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    # MySQL commits each change to a table at once, so an interrupted run may have made some of these.
    inspector = inspect(op.get_bind())
    if not inspector.has_table("actions"):
        op.create_table(
            "actions",
            Column("id", ID, primary_key=True),
            *(Column(name, TEXT, nullable=False) for name in ("task", "description", "details")),
            *(Column(name, TEXT) for name in ("tab", "definition_before", "definition_after")),
            Column("status", String(8), nullable=False),
            Column("after_label", BigInteger, nullable=False),
        )
    existing = {column["name"] for column in inspector.get_columns("labels")}
    for name, dtype in (("action", BigInteger()), ("previous_value", TEXT), ("previous_confidence", Double())):
        if name not in existing:
            op.add_column("labels", Column(name, dtype))
