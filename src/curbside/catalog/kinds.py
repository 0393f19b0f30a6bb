"""Column types that behave alike on SQLite, PostgreSQL and MySQL. Migrations use them, so they must not change."""

from sqlalchemy import BigInteger, Integer, Text
from sqlalchemy.dialects import mysql

# MySQL would ignore letter case, stop text at 64 KB, and can index no more than 768 characters.
_EXACT = {"charset": "utf8mb4", "collation": "utf8mb4_bin"}
TEXT = Text().with_variant(mysql.LONGTEXT(**_EXACT), "mysql")
KEY = Text().with_variant(mysql.VARCHAR(768, **_EXACT), "mysql")
ID = BigInteger().with_variant(Integer(), "sqlite")
