import re
import shlex
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

from curbside.cli.app import build_app

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize("guide", sorted(DOCS.glob("guides/*.md")), ids=lambda guide: guide.stem)
def test_a_guides_commands_run(guide, scrape, real_data, signs, backbone, tmp_path, monkeypatch):
    """As written, but with a preset's heavy settings swapped for light ones."""
    monkeypatch.chdir(tmp_path)
    scrape.select("path", "listing", make=pl.col("listing").rank("dense") % 2).write_csv("listings.csv")
    frames = pl.read_csv(real_data / "roads/labels.csv").gather_every(3)
    frames.with_columns(path=f"{real_data}/roads/" + pl.col("path")).write_csv("frames.csv")
    Path("signs").symlink_to(signs)
    light = ["--epochs", "3"] if "signs" in guide.stem else ["--backbone", backbone]
    commands = [
        shlex.split(line)[1:]
        for block in re.findall(r"```sh\n(.*?)```", guide.read_text(), re.S)
        for line in block.splitlines()
    ]
    for command in commands:
        result = CliRunner().invoke(
            build_app(), command + light * (command[0] in ("run", "compare")), catch_exceptions=False
        )
        assert result.exit_code == 0, (command, result.stderr)
    assert commands and list(tmp_path.glob("curbside-workspace/reports/*/*.html"))


def test_every_link_in_the_docs_leads_somewhere():
    for page in [*DOCS.rglob("*.md"), DOCS.parent / "README.md"]:
        for file, heading in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            target = page.parent / file if file else page
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.M) if heading else []
            anchors = [re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings]
            assert target.exists() and (not heading or heading in anchors), (page.name, file, heading)
