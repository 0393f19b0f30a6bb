"""Everything that a report tells, gathered in one place."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from curbside.datasets.dataset import Dataset
from curbside.evaluation.findings import Finding, data_findings, score_findings
from curbside.evaluation.scoring import Evaluation, cross_validate, evaluate_test
from curbside.models.model import Model
from curbside.progress import Progress
from curbside.settings import Settings
from curbside.training.result import Trained
from curbside.training.train import train_model


@dataclass(frozen=True)
class Outcome:
    model: Model
    dataset: Dataset
    settings: Settings
    test: Evaluation  # the test set, or the pooled folds where there is none
    folds: Evaluation | None = None
    trained: Trained | None = None  # None when a saved model is scored

    @property
    def cross_validated(self) -> bool:
        return self.test is self.folds

    @cached_property
    def findings(self) -> list[Finding]:
        curve = self.trained.curve if self.trained else []
        found = [
            *data_findings(self.dataset, self.settings),
            *score_findings(self.dataset, self.test, self.model.display_names, curve),
        ]
        return sorted(found, key=lambda finding: not finding.serious)


def train_and_score(dataset: Dataset, settings: Settings, cache: Path, progress: Progress) -> Outcome:
    folds = cross_validate(dataset, settings, cache, progress) if settings.folds else None
    model, trained = train_model(dataset, settings, cache, progress)
    test = folds if folds and dataset.photos("test").is_empty() else evaluate_test(model, dataset, cache, progress)
    return Outcome(model, dataset, settings, test, folds, trained)
