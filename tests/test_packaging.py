import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_server_install_has_the_bounds_of_the_full_one():
    full = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    lines = (ROOT / "requirements-server.txt").read_text().splitlines()
    # Of uvicorn's `standard` extra, a server needs only the HTTP parser.
    server = {line for line in lines if not line.startswith(("#", "httptools"))}
    assert server < {requirement.replace("[standard]", "") for requirement in full}
