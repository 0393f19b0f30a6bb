"""The API for putting a model to work elsewhere."""

from typing import TYPE_CHECKING

from curbside.errors import SettingsError
from curbside.models.saved_model import load_model
from curbside.pipelines.store import PathLike, absolute
from curbside.results import Exported
from curbside.settings import LOOPBACK, SERVING_PORT
from curbside.sources.read import SourceLike
from curbside.workspace.base import Base

if TYPE_CHECKING:
    from curbside.web.server import Server


class Shipping(Base):
    def export(
        self,
        model: PathLike,
        file: PathLike,
        *,
        check: "SourceLike | None" = None,
        sample: int | None = None,
        int8: bool = False,
        overwrite: bool = False,
    ) -> Exported:
        """Write one ONNX file, if it agrees with `predict` on the photos to `check`: by default, the test split."""
        from curbside.pipelines.export import export

        return export(self._store, self._store.model_folder(model), absolute(file), check, sample, int8, overwrite)

    def serve(
        self,
        model: PathLike,
        *,
        host: str = LOOPBACK,
        port: int = SERVING_PORT,
        max_upload: float = 25,
        queue: int = 256,
        unsure_below: float = 0,
    ) -> "Server":
        """Start the HTTP API for a model, or for `triage` alone. It runs at `url` until it is closed."""
        from curbside.web.predict import serve_model

        if not (0 < max_upload <= 1024 and queue >= 1 and 0 <= unsure_below <= 1):
            raise SettingsError("--max-upload is up to 1024 MiB, --queue at least 1, and --unsure-below from 0 to 1.")
        alone = model == "triage" and not self._store.is_model(model)
        loaded = None if alone else load_model(self._store.model_folder(model))
        return serve_model(loaded, unsure_below, host, port, round(max_upload * 2**20), queue)
