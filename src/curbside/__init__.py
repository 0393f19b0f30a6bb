"""From a messy pile of vehicle or road photos to a classifier whose score can be believed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from curbside.cpus import limit_thread_pools

if TYPE_CHECKING:
    from curbside.cli.console import ConsoleProgress
    from curbside.errors import CurbsideError
    from curbside.inference.prediction_table import Answers
    from curbside.progress import Progress
    from curbside.results import Result
    from curbside.settings import Settings
    from curbside.workspace import Workspace

__all__ = ["Answers", "ConsoleProgress", "CurbsideError", "Progress", "Result", "Settings", "Workspace"]

_HOMES = {
    "Answers": "inference.prediction_table",
    "ConsoleProgress": "cli.console",
    "CurbsideError": "errors",
    "Progress": "progress",
    "Result": "results",
    "Settings": "settings",
    "Workspace": "workspace",
}

limit_thread_pools()  # before any library that reads its limit as it loads


def __getattr__(name: str) -> Any:
    """Load on first use, which keeps `curbside --help` and worker processes quick to start."""
    if name not in _HOMES:
        raise AttributeError(f"module 'curbside' has no attribute {name!r}")
    return getattr(import_module(f"curbside.{_HOMES[name]}"), name)
