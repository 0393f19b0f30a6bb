"""Building a Typer command from the declarations on a `Workspace` method and in `Settings`."""

import inspect
import sys
import typing
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any

import typer

from curbside.cli.console import ConsoleProgress
from curbside.cli.values import command_line_type
from curbside.errors import CurbsideError
from curbside.options import Declaration, Option
from curbside.parallel import process_rank
from curbside.progress import SILENT
from curbside.settings import DECLARATIONS, DEFAULT_WORKSPACE
from curbside.workspace import Workspace

_WORKSPACE = Declaration(Path, Option("DIR", "The workspace's folder."), DEFAULT_WORKSPACE)


@dataclass(frozen=True)
class Command:
    """A command with the name, summary and parameters of a `Workspace` method.

    `handler` gets the open workspace, then the method's positional arguments, then the options that the user gave. It
    calls the method and prints the result. Its annotated keyword-only parameters become options of the command alone.
    """

    handler: Callable[..., None]
    example: str  # The arguments of a typical call, for the help.
    settings: Sequence[str] = ()  # The fields of `Settings` that it takes.
    panel: str | None = None  # Its heading in the list of commands.

    @property
    def name(self) -> str:
        """The command's name as it is typed."""
        return self.handler.__name__.replace("_", "-")

    def register(self, app: typer.Typer) -> None:
        """Add the command to a Typer app."""
        method = getattr(Workspace, self.handler.__name__)
        parameters = [
            parameter
            for function in (method, self.handler)
            for parameter in inspect.signature(function).parameters.values()
            if typing.get_origin(parameter.annotation) is Annotated
        ]
        declared = {item.name: Declaration.parse(item.annotation, item.default) for item in parameters}
        declared |= {"workspace": _WORKSPACE} | {name: DECLARATIONS[name] for name in self.settings}
        positional = {item.name: item.kind for item in parameters if item.kind != Parameter.KEYWORD_ONLY}

        def callback(**given: Any) -> None:
            with _open_workspace(given.pop("workspace") or DEFAULT_WORKSPACE) as opened:
                options = {
                    name: command_line_type(name, declared[name].hint).parse(value)
                    for name, value in given.items()
                    if value not in (None, [], ())
                }
                arguments: list[Any] = []
                for name, kind in positional.items():
                    arguments += (
                        options.pop(name, []) if kind == Parameter.VAR_POSITIONAL else [options.pop(name, None)]
                    )
                self.handler(opened, *arguments, **options)

        callback.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [_typer_parameter(name, declaration, positional.get(name)) for name, declaration in declared.items()]
        )
        epilog = f"Example: curbside {self.name} {self.example}".strip()
        app.command(self.name, help=method.__doc__.splitlines()[0], epilog=epilog, rich_help_panel=self.panel)(callback)


def option_flags(name: str, declaration: Declaration) -> list[str]:
    """Return an option's flags. A setting that is on or off has both, since a preset may have turned it on."""
    flag = name.replace("_", "-")
    is_switch = declaration is DECLARATIONS.get(name) and command_line_type(name, declaration.hint).type is bool
    return [f"--{flag}", f"--no-{flag}"] if is_switch else [f"--{flag}"]


def _typer_parameter(name: str, declaration: Declaration, positional_kind: Any) -> Parameter:
    """Describe one argument or option to Typer. Its value is None unless the user gives one."""
    option, value_type = declaration.option, command_line_type(name, declaration.hint).type
    required = declaration.default is Parameter.empty and not option.default
    sentences = [option.help]
    if value_type == list[str]:
        sentences.append("May be repeated.")
    if not required and (default := declaration.describe_default()):
        sentences.append(f"Default: {default.rstrip('.')}.")
    details: dict[str, Any] = {"help": " ".join(sentences), "show_default": False, "case_sensitive": False}
    if positional_kind is None:
        flags = ["/".join(option_flags(name, declaration)), *(["-w"] if name == "workspace" else [])]
        metavar = "" if value_type is bool else option.metavar
        info = typer.Option(*flags, metavar=metavar, rich_help_panel=option.section, **details)
    else:
        value_type = list[str] if positional_kind == Parameter.VAR_POSITIONAL else value_type
        info = typer.Argument(metavar=option.metavar, **details)
    annotation = Annotated[value_type | None, info]  # type: ignore[valid-type]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=Parameter.empty if required else None, annotation=annotation)


@contextmanager
def _open_workspace(folder: Path | str) -> Iterator[Workspace]:
    """Open a workspace that shows its progress, and turn an error that the user can fix into a one-line message."""
    try:
        with closing(ConsoleProgress()) as progress:
            yield Workspace(folder, SILENT if process_rank() else progress)
    except KeyboardInterrupt:
        typer.echo("Interrupted. The same command will reuse any work that was saved.", err=True)
        raise
    except BrokenPipeError:
        raise  # Typer ends quietly when the reader has gone, as in `curbside predict … | head`.
    except ModuleNotFoundError as error:
        typer.echo(
            f"Error: This command needs {error.name}, which isn't installed. The server install has only what triage, "
            "predict and serve need. For the full one, run `pip install .` in Curbside's folder.",
            err=True,
        )
        sys.exit(1)
    except (CurbsideError, OSError) as error:
        names_a_file = isinstance(error, OSError) and error.filename and f"{error.filename}: {error.strerror}."
        typer.echo(f"Error: {names_a_file or error}", err=True)
        sys.exit(1)
