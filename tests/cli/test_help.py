import shlex
import subprocess
import sys

import pytest
import typer

from curbside.cli.app import COMMANDS, build_app


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.handler.__name__)
def test_the_example_in_the_help_parses(command):
    name = command.name
    parser = typer.main.get_command(build_app()).commands[name]
    assert parser.epilog.startswith(f"Example: curbside {name}")
    assert parser.make_context(name, shlex.split(command.example)).args == []


def test_help_loads_no_large_library():
    program = "import sys; from curbside.cli.app import build_app; build_app(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"numpy", "polars", "torch", "sqlalchemy", "pydantic"} & set(loaded)
