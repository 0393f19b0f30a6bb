"""These column types behave alike on SQLite, PostgreSQL and MySQL. Migrations use them, so they must not change."""

from sqlalchemy import BigInteger, Integer, LargeBinary, Text
from sqlalchemy.dialects import mysql

# By default MySQL ignores letter case and limits text to 64 KB. It can index no more than 768 characters.
_CASE_SENSITIVE = {"charset": "utf8mb4", "collation": "utf8mb4_bin"}
TEXT = Text().with_variant(mysql.LONGTEXT(**_CASE_SENSITIVE), "mysql")
KEY = Text().with_variant(mysql.VARCHAR(768, **_CASE_SENSITIVE), "mysql")
BLOB = LargeBinary().with_variant(mysql.LONGBLOB(), "mysql")
ID = BigInteger().with_variant(Integer(), "sqlite")  # SQLite increments a primary key only if it is an INTEGER.
