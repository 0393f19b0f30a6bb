import pytest
from typer.testing import CliRunner

from curbside.cli.app import build_app

from pictures import class_folders


@pytest.fixture
def curbside(tmp_path, monkeypatch):
    """Run the program in an empty folder that has `photos/a/0.png` to `photos/b/1.png`."""
    monkeypatch.chdir(tmp_path)
    class_folders(tmp_path / "photos", each=2)
    return lambda *arguments: CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)
