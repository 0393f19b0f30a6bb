"""Shrinks the limits of labelling, so that a workspace of a hundred photos counts as a large one."""

from curbside.catalog import content_order, database
from curbside.labelling import working_set


def treat_as_large(monkeypatch):
    for name, value in {
        "MAX_PHOTOS_IN_ONE_POOL": 10,
        "_RUN_LENGTH": 4,
        "_FIRST_SAMPLE_SIZE": 8,
        "_SAMPLE_SIZE": 8,
    }.items():
        monkeypatch.setattr(working_set, name, value)
    monkeypatch.setattr("curbside.out_of_core.batches.ROWS_PER_BATCH", 50)
    monkeypatch.setattr(database, "_ROWS_PER_PAGE", 50)
    monkeypatch.setattr(content_order, "_ROWS_PER_RANGE", 100)
