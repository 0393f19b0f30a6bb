"""From a messy pile of vehicle or road photos to a classifier whose score can be believed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from curbside.cli.console import ConsoleProgress
    from curbside.errors import CurbsideError
    from curbside.inference.prediction_table import Answers
    from curbside.progress import Progress
    from curbside.results import Result
    from curbside.settings import Settings
    from curbside.workspace import Workspace

__all__ = ["Answers", "ConsoleProgress", "CurbsideError", "Progress", "Result", "Settings", "Workspace"]

_MODULES = {
    "Answers": "inference.prediction_table",
    "ConsoleProgress": "cli.console",
    "CurbsideError": "errors",
    "Progress": "progress",
    "Result": "results",
    "Settings": "settings",
    "Workspace": "workspace",
}


def __getattr__(name: str) -> Any:
    """Import a public name when it is first used, so that `curbside --help` and worker processes start quickly."""
    if name not in _MODULES:
        raise AttributeError(f"module 'curbside' has no attribute {name!r}")
    return getattr(import_module(f"curbside.{_MODULES[name]}"), name)
