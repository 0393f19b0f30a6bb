"""Add a primary key to the one table that had none, because hosted MySQL servers require one on every table."""

from alembic import op
from sqlalchemy import inspect

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    # MySQL may have generated a key. It also commits a change to a table at once, so an interrupted run leaves one.
    if not inspect(op.get_bind()).get_pk_constraint("revision")["constrained_columns"]:
        with op.batch_alter_table("revision") as table:
            table.create_primary_key("revision_pkey", ["number"])
