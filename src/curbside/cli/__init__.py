"""The `curbside` command."""
