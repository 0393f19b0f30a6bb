"""What every area of the API shares."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from curbside.errors import SettingsError
from curbside.pipelines.store import PathLike, Store
from curbside.progress import SILENT, Progress
from curbside.settings import DEFAULT_WORKSPACE, Settings
from curbside.sources.read import SourceLike

if TYPE_CHECKING:
    from curbside.pipelines.train import PreparedDataset


class Base:
    def __init__(self, folder: PathLike = DEFAULT_WORKSPACE, progress: Progress = SILENT) -> None:
        self._store = Store(folder, progress)
        self.root, self.progress, self.outputs = self._store.root, progress, self._store.outputs

    def __repr__(self) -> str:
        return f"Workspace({str(self.root)!r})"

    def _frozen(
        self, source: Any, test: "SourceLike | None", preset: str | Path | None, settings: dict[str, Any]
    ) -> tuple["PreparedDataset", str]:
        """The dataset of a saved model or of a source, and a stem for the names of models trained on it."""
        from curbside.pipelines.train import prepare, reopened

        if not self._store.is_model(source):
            chosen = Settings.load(preset, **settings)
            frozen = prepare(self._store, self._store.read(source, chosen), test, None, chosen)
            return frozen, "model" if frozen.dataset.label == "folder" else frozen.dataset.label
        if test is not None or preset:
            raise SettingsError(f"{source} is a model, which has its own test set and preset.")
        folder = self._store.model_folder(source)
        return reopened(self._store, folder, settings), folder.name
