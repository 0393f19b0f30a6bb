"""The public API. It wires the stages together and computes nothing.

Each job is imported where it is used, so that `predict` starts without SQLAlchemy, SciPy or torch.
"""

from curbside.workspace.main import Workspace

__all__ = ["Workspace"]
