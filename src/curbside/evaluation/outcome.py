"""Everything that a report tells, gathered in one place."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from curbside.datasets.dataset import Dataset
from curbside.evaluation.findings import Finding, data_findings, score_findings, triage_findings
from curbside.evaluation.scoring import Evaluation, cross_validate, evaluate_test, evaluation_of
from curbside.models.model import Locator, Model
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
    def usable(self) -> Evaluation | None:
        """The score on those of the photos that triage finds usable."""
        if not self.model.locator or not (kept := self.test.photos["usable"]).any():
            return None
        return evaluation_of(self.test.photos.filter(kept), self.test.probabilities[kept.to_numpy()], self.dataset)

    @cached_property
    def findings(self) -> list[Finding]:
        curve = self.trained.curve if self.trained else []
        found = [
            *data_findings(self.dataset, self.settings),
            *triage_findings(self.dataset, self.usable),
            *score_findings(self.dataset, self.test, self.model.display_names, curve),
        ]
        return sorted(found, key=lambda finding: not finding.serious)


def train_and_score(
    dataset: Dataset, locator: Locator | None, settings: Settings, cache: Path, progress: Progress
) -> Outcome:
    folds = cross_validate(dataset, settings, cache, progress) if settings.folds else None
    model, trained = train_model(dataset, settings, cache, progress)
    model = replace(model, locator=locator)
    test = folds if folds and dataset.photos("test").is_empty() else evaluate_test(model, dataset, cache, progress)
    return Outcome(model, dataset, settings, test, folds, trained)
