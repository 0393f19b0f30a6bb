"""Store each source's photo table as blocks of Parquet, index the label history, and halve SQLite's placements."""

import io
import json

import polars as pl
import sqlalchemy as sa
from alembic import op

from curbside.catalog.column_types import BLOB, ID, TEXT

revision = "0004"
down_revision = "0003"

_ROWS_PER_BLOCK, _BYTES_PER_PART = 20_000, 2**22
_PHOTO_TYPES: dict[str, type[pl.DataType]] = {
    "id": pl.Int64,
    **dict.fromkeys(["path", "status", "reason", "class_folder", "subfolder", "given_split"], pl.String),
    **dict.fromkeys(["x1", "y1", "x2", "y2"], pl.Float64),
    **dict.fromkeys(["rows", "url"], pl.String),
    "cropped": pl.Boolean,
    "fields": pl.String,
}
_LABEL_INDEXES = {
    "ix_labels_content": ["content"],
    "ix_labels_source": ["source", "id"],
    "ix_labels_task": ["task", "source", "id"],
}


def upgrade() -> None:
    # MySQL commits each change to a table at once, so an interrupted run may have made some of these.
    connection = op.get_bind()
    inspector = sa.inspect(connection)
    source_columns = {column["name"] for column in inspector.get_columns("sources")}
    if "blocks" not in source_columns:
        op.add_column("sources", sa.Column("blocks", TEXT))
    if not inspector.has_table("photo_blocks"):
        op.create_table(
            "photo_blocks",
            sa.Column("source", ID, sa.ForeignKey("sources.id"), primary_key=True),
            sa.Column("digest", sa.String(16), primary_key=True),
            sa.Column("part", sa.Integer, primary_key=True, autoincrement=False),
            sa.Column("data", BLOB, nullable=False),
        )
    if inspector.has_table("photos"):
        _convert_photo_tables(connection)
        op.drop_table("photos")
    with op.batch_alter_table("sources") as table:
        for name in sorted(source_columns & {"digest", "field_names"}):
            table.drop_column(name)

    existing = {index["name"] for index in inspector.get_indexes("labels")}
    for name, columns in _LABEL_INDEXES.items():
        if name not in existing:
            op.create_index(name, "labels", columns, mysql_length={"task": 100})
    if connection.dialect.name == "sqlite":
        with op.batch_alter_table("placements", recreate="always", table_kwargs={"sqlite_with_rowid": False}):
            pass


def _convert_photo_tables(connection: sa.Connection) -> None:
    """Copy the rows of `photos` into `photo_blocks`, and list each source's blocks."""
    sources, photos, blocks = (
        sa.Table(name, sa.MetaData(), autoload_with=connection) for name in ("sources", "photos", "photo_blocks")
    )
    for name in ("x1", "y1", "x2", "y2"):
        photos.c[name].type = sa.Double()  # MySQL's reflected type would round to ten decimal places.
    connection.execute(sa.delete(blocks))  # An interrupted run may have left some.
    for source, field_names in connection.execute(sa.select(sources.c.id, sources.c.field_names)).all():
        query = sa.select(*photos.c[tuple(_PHOTO_TYPES)]).filter_by(source=source).order_by("id")
        listed: list[tuple[str, int]] = []
        last_id = 0
        while True:
            rows = connection.execute(query.where(photos.c.id > last_id).limit(_ROWS_PER_BLOCK)).all()
            data, digest = _as_parquet(list(map(tuple, rows)), json.loads(field_names)), f"{len(listed):016x}"
            for part, start in enumerate(range(0, len(data), _BYTES_PER_PART)):
                values = {"source": source, "digest": digest, "part": part}
                connection.execute(sa.insert(blocks), values | {"data": data[start : start + _BYTES_PER_PART]})
            listed.append((digest, len(rows)))
            if len(rows) < _ROWS_PER_BLOCK:
                break
            last_id = rows[-1].id
        connection.execute(sa.update(sources).filter_by(id=source).values(blocks=json.dumps(listed)))


def _as_parquet(rows: list[tuple[object, ...]], fields: list[str]) -> bytes:
    """Return rows of `photos` as a Parquet file, with a column for each field of their JSON."""
    block, file = pl.DataFrame(rows, _PHOTO_TYPES, orient="row", strict=False), io.BytesIO()
    if fields:
        decoded = pl.col("fields").str.json_decode(pl.Struct(dict.fromkeys(fields, pl.String)))
        block = block.with_columns(decoded.struct.unnest())
    block.drop("id", "fields").write_parquet(file)
    return file.getvalue()
