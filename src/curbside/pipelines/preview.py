"""The `preview` command."""

from curbside.errors import WorkspaceError
from curbside.pipelines.fit import PreparedJob
from curbside.pipelines.store import PathLike, Store
from curbside.report.training_samples import render_samples_page, write_samples
from curbside.results import Previewed
from curbside.storage import absolute_path, is_occupied


def preview(store: Store, prepared: PreparedJob, write: PathLike | None) -> Previewed:
    """Write a page of the samples that training would get, and with `write` the samples themselves."""
    if write and is_occupied(absolute_path(write)):
        raise WorkspaceError(f"{absolute_path(write)} exists. Give a new folder, or a new .csv file.")
    settings = prepared.job.settings
    dataset = prepared.job.dataset.with_balancing_plan(settings)
    dataset.save(store.root)
    if write:
        write_samples(dataset, absolute_path(write), store.progress)
    report = store.write_report("preview", {"report.html": render_samples_page(dataset, settings)})
    return Previewed(report, dataset.plan.cells if dataset.plan else None)
