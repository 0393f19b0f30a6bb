import os
import shutil
from pathlib import Path

import polars as pl
import pytest
from hypothesis import settings

from curbside import Workspace
from curbside.images.drawn_signs import draw_signs

from pictures import tiny_siglip

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


def required(found, what):
    if not found:
        (pytest.fail if os.environ.get("CURBSIDE_REQUIRE_ALL") else pytest.skip)(f"needs {what}")
    return found


@pytest.fixture(scope="session", autouse=True)
def user_cache(tmp_path_factory):
    """Keep the records of checked devices out of the user's cache, but go on using the models that are in it."""
    models = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "huggingface")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(models)))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("user-cache")))
        yield


@pytest.fixture(scope="session")
def require():
    return required


@pytest.fixture(scope="session")
def real_data():
    return Path(required(os.environ.get("CURBSIDE_DATA"), "the real photo sets, in CURBSIDE_DATA"))


@pytest.fixture(scope="module")  # no longer, because Playwright keeps an event loop running meanwhile
def browser():
    from playwright.sync_api import sync_playwright

    program = required(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium on PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=quiet)


@pytest.fixture(scope="session")
def signs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("signs")
    draw_signs(folder, tracks=10, frames=3)
    return folder


@pytest.fixture(scope="session")
def trained(signs, tmp_path_factory):
    """A workspace and the result of one short run in it. Tests must leave its model as it is."""
    workspace = Workspace(tmp_path_factory.mktemp("trained"))
    return workspace, workspace.run(signs, effort="quick", epochs=20, name="signs", names={"Stop": "Halt!"})


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """A folder with a tiny SigLIP of random weights, so that no test of the mechanics needs a download."""
    return tiny_siglip(tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="session")
def scrape(real_data):
    """The labelled listings that the triage model never saw, with absolute paths."""
    held_out = (Path(__file__).parents[1] / "scripts/triage_model/test_listings.txt").read_text().split()
    table = pl.read_csv(real_data / "listings/labels.csv", infer_schema=False).filter(pl.col("listing").is_in(held_out))
    return table.with_columns(path=f"{real_data}/listings/" + pl.col("path"))
