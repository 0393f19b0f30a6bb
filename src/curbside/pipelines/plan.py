"""The `--dry-run` option of `run` and `add`."""

import tempfile
from pathlib import Path

from curbside.datasets.build import draft_dataset
from curbside.progress import Progress
from curbside.results import Plan
from curbside.settings import Settings
from curbside.sources.photo_table import IS_USED
from curbside.sources.read import SourceLike, read_source
from curbside.sources.second_source import read_second_source
from curbside.training.estimate import estimate_cost


def plan(source: SourceLike, test: "SourceLike | None", settings: Settings, progress: Progress) -> Plan:
    """Label and group a source as a run would, and estimate the run's cost. Nothing is stored or downloaded."""
    with tempfile.TemporaryDirectory() as scratch:
        training = read_source(source, settings, Path(scratch))
        held_out = None if test is None else read_second_source(test, training, settings, Path(scratch), is_test=True)
        draft = draft_dataset(training, held_out, settings)
        for note in (*draft.notes, *draft.describe_choices()):
            progress.note(note)
        sizes = draft.class_sizes()
        estimate = estimate_cost(draft.files.filter(IS_USED), list(sizes), settings)
    return Plan(draft.files.select("path", "status", "reason", "label"), sizes, draft.count_named_groups(), estimate)
