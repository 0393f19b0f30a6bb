"""The parsers behind `sources.tables`, one for each way in which a table is stored."""
