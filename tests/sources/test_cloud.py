"""Cloud clients may probe metadata addresses, so the tests that start one run only inside a network namespace."""

import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from curbside.errors import SourceError

from isolated import can_isolate, isolated
from pictures import listed


def test_the_clients_inside_a_network_namespace(require, tmp_path):
    require(can_isolate(), "network namespaces")
    cases = Path(__file__).with_name("cloud_cases.py")
    command = isolated(sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--noconftest", cases)
    environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    result = subprocess.run(command, env=environment | {"HOME": str(tmp_path)}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_a_missing_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "obstore.store", None)
    with pytest.raises(SourceError, match=r'gs:// needs an extra: pip install "\.\[cloud\]"'):
        listed("gs://cars/photos", tmp_path)


@pytest.mark.parametrize("url", ["s3://id:hun/ter2@cars/a.jpg", "az://cars/a.jpg?sv=1&sig=ter2"])
def test_urls_with_credentials_are_refused_without_being_quoted(monkeypatch, tmp_path, url):
    monkeypatch.setitem(sys.modules, "obstore.store", None)
    for source in (url, [url], pl.DataFrame({"photo": [url], "label": ["a"]})):
        with pytest.raises(SourceError, match="holds an account or credentials") as refusal:
            listed(source, tmp_path)
        assert "ter2" not in str(refusal.value)
