"""This package holds the catalog, which is a workspace's database. No other package uses SQL."""
