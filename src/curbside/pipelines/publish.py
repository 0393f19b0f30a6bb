"""The last step of training: saving a model, its dataset and its report in the workspace."""

import re
from dataclasses import replace
from pathlib import Path

from curbside.evaluation.run_evaluation import RunEvaluation
from curbside.models.saved_model import save_model
from curbside.parallel import process_rank
from curbside.pipelines.store import Store
from curbside.report.run_folder import REPORT_FILE_NAME, write_run_report
from curbside.results import Result
from curbside.storage import atomic_write

_MAX_NAME_LENGTH = 90


def publish(
    store: Store, run: RunEvaluation, default_name: str, name: str | None = None, overwrite: bool = False
) -> Result:
    """Save a scored model as `name`, or else as `default_name`, with a number added if that is taken."""
    if process_rank():  # Under `torchrun`, only rank 0 saves anything.
        folders = store.root / "models" / (name or ""), store.root / "reports"
        return Result(*folders, run.test.scores, run.cross_validated, [], run.summary)
    with store.catalog.writing:
        store.check_model_name(name, overwrite)
        name = name or store.unused_name(re.sub(r"[^\w.=-]+", "-", default_name)[:_MAX_NAME_LENGTH])
        model = replace(run.model, about={**run.model.about, "dataset": run.dataset.save(store.root)})
        result = publish_report(store, run, name, store.root / "models" / name)
        # The model is saved last, because its folder is what shows that the run finished and that its name is taken.
        with atomic_write(result.model) as folder:
            save_model(model, folder)
    return result


def publish_report(store: Store, run: RunEvaluation, name: str, model_folder: Path) -> Result:
    """Write a model's report to `reports/NAME`."""
    folder = store.root / "reports" / name
    with store.outputs.writing(folder) as draft:
        write_run_report(run, name, draft)
    return Result(
        model_folder, folder / REPORT_FILE_NAME, run.test.scores, run.cross_validated, run.findings, run.summary
    )
