"""Planning, training and scoring."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path

import polars as pl

from curbside.datasets.build import Draft, draft_dataset, freeze, scheme_of, with_pictures_compared
from curbside.datasets.labels import label_field
from curbside.datasets.split import DEALT
from curbside.evaluation.outcome import Outcome, train_and_score
from curbside.evaluation.scoring import evaluate_test, own_test_photos, unseen_photos
from curbside.ingest.read import SourceLike, read_source
from curbside.ingest.source import USED, Source
from curbside.jobs.store import Store
from curbside.labelling.ledger import with_task
from curbside.labelling.tasks import stored_tasks
from curbside.models.model import Model
from curbside.names import match_field
from curbside.report.write import PAGE, write_report
from curbside.results import Plan, Result
from curbside.settings import Settings
from curbside.storage import staged
from curbside.triage.gate import gated
from curbside.triage.network import shipped_network
from curbside.triage.survey import surveying
from curbside.triage.vocabulary import TASKS


def plan(store: Store, source: SourceLike, test: "SourceLike | None", settings: Settings) -> Plan:
    from curbside.training.estimate import estimate

    with tempfile.TemporaryDirectory() as scratch:
        own, held = (
            read_source(source, settings, Path(scratch)),
            None if test is None else read_source(test, settings, Path(scratch)),
        )
        draft = _announced(store, draft_dataset(own, held, settings))
        sizes = draft.class_sizes()
        costs = estimate(draft.files.filter(USED), list(sizes), settings)
    return Plan(draft.files.select("path", "status", "reason", "label"), sizes, draft.named_groups(), costs)


def train(
    store: Store, source: Source, test: "SourceLike | None", settings: Settings, name: str | None, overwrite: bool
) -> Result:
    held = None if test is None else _with_stored_labels(store, store.read(test, settings), settings)
    draft = _announced(store, draft_dataset(_with_stored_labels(store, source, settings), held, settings))
    triaged = settings.triage or draft.files["cropped"].any()
    compared = with_pictures_compared(
        draft, store.scan(draft.files, surveying(shipped_network(), store.cache) if triaged else None)
    )
    scheme, catalog = scheme_of(compared, settings), store.catalog
    with catalog.writing:
        dataset = freeze(compared, catalog.placements(scheme), settings)
        catalog.record_placements(scheme, dataset.photos().filter(DEALT))
    dataset, locator = (
        gated(dataset, catalog.labels("person"), store.cache, store.progress) if triaged else (dataset, None)
    )
    for note in (*dataset.notes[len(draft.notes) :], dataset.summary()):
        store.progress.note(note)
    outcome = train_and_score(dataset, locator, settings, store.cache, store.progress)
    with catalog.writing:
        store.check_name(name, overwrite)
        name = name or store.free_name("model" if draft.label == "folder" else re.sub(r"\W+", "-", draft.label))
        dataset.save(store.root)
        result = _report(store, outcome, name, store.root / "models" / name)
        # Last, because a model's folder is what says that the run finished and its name is taken.
        with staged(result.model) as folder:
            outcome.model.save(folder)
    return result


def evaluate(store: Store, folder: Path, source: "SourceLike | None", settings: Settings) -> Result:
    model = Model.load(folder)
    if source is None:
        dataset = own_test_photos(folder, model, [folder.parent.parent, store.root], store.scan)
    else:
        found = store.read(source, replace(settings, label=settings.label or model.label))
        dataset = unseen_photos(model, store.scan(found.files), list(found.notes), settings)
    outcome = Outcome(model, dataset, settings, evaluate_test(model, dataset, store.cache, store.progress))
    with store.catalog.writing:
        return _report(store, outcome, store.free_name(f"{folder.name}-evaluation"), folder)


def _with_stored_labels(store: Store, source: Source, settings: Settings) -> Source:
    """Fill in the label from the workspace, if it is a task that has labels or renamed classes there."""
    tasks = stored_tasks(store.catalog)
    if (name := match_field(settings.label or label_field(source.files, None), tasks)) is None:
        return source
    history = pl.concat(store.catalog.history(task=task) for task in (TASKS if name in TASKS else [name])).sort("id")
    if history.is_empty() and not tasks[name].renamed:
        return source
    return with_task(source, store.scan(source.files), tasks[name], history)


def _announced(store: Store, draft: Draft) -> Draft:
    for note in (*draft.notes, *draft.choices()):
        store.progress.note(note)
    return draft


def _report(store: Store, outcome: Outcome, name: str, model: Path) -> Result:
    folder = store.root / "reports" / name
    with staged(folder) as draft:
        write_report(outcome, name, draft)
    return Result(model, folder / PAGE, outcome.test.scores, outcome.cross_validated, outcome.findings)
