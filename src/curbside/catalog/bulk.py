"""Transfer of many rows between Polars and a database, in the way that is fastest for each driver.

SQLAlchemy builds the statements, but it handles no single value, because that would take most of the time.
"""

import io
from collections.abc import Iterable
from operator import itemgetter
from typing import Any

import polars as pl
import sqlalchemy as sa

from curbside.out_of_core.batches import iter_batches

# MySQL scans the whole table once a list outgrows its range optimiser's 8 MB, and each path takes over 3 KB of that.
# MariaDB turns a list of 1,000 or more into a subquery.
_MYSQL_KEYS_PER_QUERY = 999
_KEYS_PER_QUERY = 10_000
_MYSQL_STATEMENT_BYTES = 2**20  # A server refuses a statement over its `max_allowed_packet`, which may be 16 MB.


def column_types(columns: sa.ColumnCollection[str, Any]) -> pl.Schema:
    """Return the Polars types of a table's or a query's columns."""
    return pl.Schema({column.name: column.type.python_type for column in columns})


def fetch_rows(connection: sa.Connection, query: sa.Select[Any]) -> pl.DataFrame:
    """Return a query's rows."""
    types = column_types(query.selected_columns)
    with connection.execute(query) as result:
        rows = result.cursor.fetchall()
    return pl.DataFrame({name: list(map(itemgetter(index), rows)) for index, name in enumerate(types)}, types)


def fetch_short_rows(
    connection: sa.Connection, query: sa.Select[Any], conditions: Iterable[sa.ColumnElement[bool]]
) -> pl.DataFrame:
    """Run a query once with each of one or more conditions, and return all the rows. No row may take megabytes.

    MySQL's driver decodes each cell in Python, so the server joins a row's cells into one, and Polars splits it.
    """
    if connection.dialect.name != "mysql":
        return pl.concat(fetch_rows(connection, query.where(condition)) for condition in conditions)
    types, columns = column_types(query.selected_columns), query.selected_columns
    in_hex = [name for name, dtype in types.items() if not dtype.is_numeric()]
    cells = (sa.func.ifnull(sa.func.hex(column) if column.name in in_hex else column, "-") for column in columns)
    query = query.with_only_columns(sa.func.concat_ws(",", *cells, type_=sa.Text).label("line"))
    lines = pl.concat(fetch_rows(connection, query.where(condition)) for condition in conditions).lazy()
    split = pl.col("line").str.split_exact(",", len(types) - 1).struct.rename_fields(types.names())
    rows = lines.select(split).unnest("line").select(pl.all().replace("-", None))
    return rows.with_columns(pl.col(in_hex).str.decode("hex")).cast(types).collect()


def keys_per_query(dialect: sa.Dialect) -> int:
    """Return the largest number of keys to give `is_among`."""
    return _MYSQL_KEYS_PER_QUERY if dialect.name == "mysql" else _KEYS_PER_QUERY


def is_among(dialect: sa.Dialect, column: sa.Column[str], keys: pl.Series) -> sa.ColumnElement[bool]:
    """Return the condition that a column holds one of the keys, which must not be empty. They travel as one value."""
    if dialect.name == "mysql":
        literals = pl.select(_mysql_literal(pl.lit(keys), pl.String()).str.join(",")).item()
        return column.bool_op("IN")(sa.literal_column(f"({literals})"))
    as_json = pl.select(pl.struct(keys=pl.lit(keys).implode()).struct.json_encode()).item()
    if dialect.name == "sqlite":
        return column.in_(sa.select(sa.column("value")).select_from(sa.func.json_each(as_json, "$.keys")))
    as_array = sa.cast(sa.literal(as_json), sa.JSON)["keys"]
    return column.in_(sa.select(sa.func.json_array_elements_text(as_array)))


def insert_rows(connection: sa.Connection, table: sa.Table, rows: pl.DataFrame, **constants: object) -> None:
    """Insert the rows of a DataFrame. Each of the `constants` sets a column to one value in every row."""
    if rows.is_empty():
        return
    rows = rows.with_columns(**{name: pl.lit(value) for name, value in constants.items()})
    types = {name: dtype for name, dtype in column_types(table.c).items() if name in rows.columns}
    names = ", ".join(map(connection.dialect.identifier_preparer.quote, types))
    insert = {"sqlite": _insert_sqlite, "postgresql": _insert_postgresql, "mysql": _insert_mysql}
    for batch in iter_batches(rows):
        # MySQL can't store NaN, and SQLite stores it as null.
        batch = batch.select(pl.col(name).cast(dtype) for name, dtype in types.items()).fill_nan(None)
        insert[connection.dialect.name](connection, f"{table.name} ({names})", batch)


def _insert_sqlite(connection: sa.Connection, target: str, rows: pl.DataFrame) -> None:
    values = list(zip(*(column.to_list() for column in rows), strict=True))
    connection.exec_driver_sql(f"INSERT INTO {target} VALUES ({', '.join('?' * rows.width)})", values)


def _insert_postgresql(connection: sa.Connection, target: str, rows: pl.DataFrame) -> None:
    import psycopg

    csv, statement = io.BytesIO(), f"COPY {target} FROM STDIN (FORMAT csv, ENCODING 'UTF8')"
    rows = rows.with_columns(("\\x" + pl.col(pl.Binary).bin.encode("hex")).name.keep())
    rows.write_csv(csv, include_header=False, quote_style="non_numeric")  # Only a null is then an unquoted blank.
    cursor: Any = connection.connection.cursor()
    try:
        with cursor, cursor.copy(statement) as copy:
            copy.write(csv.getbuffer())
    except psycopg.Error as error:
        raise sa.exc.DBAPIError(statement, None, error) from error


def _insert_mysql(connection: sa.Connection, target: str, rows: pl.DataFrame) -> None:
    cells = [_mysql_literal(pl.col(name), dtype) for name, dtype in rows.schema.items()]
    tuples = rows.select(text=pl.format("({})", pl.concat_str(cells, separator=",")))
    statement_number = pl.col("text").str.len_bytes().cast(pl.Int64).cum_sum() // _MYSQL_STATEMENT_BYTES
    statements = tuples.group_by(number=statement_number, maintain_order=True).agg(pl.col("text").str.join(","))
    for values in statements["text"]:
        connection.exec_driver_sql(f"INSERT INTO {target} VALUES {values}", execution_options={"no_parameters": True})


def _mysql_literal(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Spell values in SQL. Text is written in hexadecimal, which needs no escaping whatever the server's mode is."""
    if dtype.is_numeric():
        return values.cast(pl.String).fill_null("NULL")
    template = "_utf8mb4 X'{}'" if dtype == pl.String else "X'{}'"
    return pl.format(template, values.cast(pl.Binary).bin.encode("hex")).fill_null("NULL")
