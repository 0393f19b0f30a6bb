"""What every command runs inside."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import typer

from curbside.errors import CurbsideError
from curbside.parallel import process_rank
from curbside.progress import SILENT

if TYPE_CHECKING:
    from curbside.web.server import Server
    from curbside.workspace import Workspace


@contextmanager
def open_workspace(folder: Path) -> Iterator["Workspace"]:
    """The workspace, with progress shown, and errors that a user can mend turned into one line."""
    from curbside.cli.console import ConsoleProgress
    from curbside.workspace import Workspace

    try:
        with closing(ConsoleProgress()) as progress:
            yield Workspace(folder, SILENT if process_rank() else progress)
    except BrokenPipeError:
        raise  # as in `curbside predict … | head`, which Typer ends quietly
    except ModuleNotFoundError as error:
        typer.echo(
            f"Error: This command needs {error.name}, which isn't installed. The server install has only what triage, "
            "predict and serve need. For the full one, run `pip install .` in Curbside's folder.",
            err=True,
        )
        sys.exit(1)
    except (CurbsideError, OSError) as error:
        plain = isinstance(error, OSError) and error.filename and f"{error.filename}: {error.strerror}."
        typer.echo(f"Error: {plain or error}", err=True)
        sys.exit(1)


def output_file(
    workspace: "Workspace", path: Path | None, header: bytes, overwrite: bool, back_up: bool = False
) -> AbstractContextManager[BinaryIO]:
    """Check now that `path` may be replaced. The result opens it for writing, or stdout if there is no path."""
    if path is None:
        return nullcontext(sys.stdout.buffer)
    return workspace.outputs.open(path, header, "back up" if back_up else "discard" if overwrite else "refuse")


def keep_serving(server: "Server", browse: bool) -> None:
    typer.echo(server.url)
    typer.echo("Ctrl-C stops it.", err=True)
    if browse and sys.stdout.isatty() and not server.token:
        typer.launch(server.url)
    sys.setswitchinterval(0.001)  # a request takes the interpreter's lock many times, each after a worker's turn
    with server:
        server.wait()
