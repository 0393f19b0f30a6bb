import sys

import pytest

from curbside import ConsoleProgress
from curbside.cli import console


@pytest.fixture
def at(monkeypatch):
    """Return a function that sets the console's clock."""
    return lambda seconds: monkeypatch.setattr(console.time, "monotonic", lambda: seconds)


def test_the_time_left_follows_the_recent_rate(at, capsys):
    progress = ConsoleProgress()
    for seconds, done in [(0, 0), (20, 40_000), (40, 40_200), (60, 40_400), (61, 40_410)]:
        at(seconds)
        progress.advance("Reading", done, 46_400)
    first, _, last = capsys.readouterr().err.splitlines()
    assert first == "Reading: 40,000 of 46,400, 2,000/s, 3 s left"
    assert last == "Reading: 40,400 of 46,400, 10/s, 10 min left"


def test_a_count_with_no_total_has_a_rate_and_a_stage_may_start_again(at, capsys):
    progress = ConsoleProgress()
    for seconds, done in [(0, 0), (20, 50), (21, 0), (61, 2)]:
        at(seconds)
        progress.count("Listing", done)
    assert capsys.readouterr().err.splitlines() == ["Listing: 50, 2.5/s", "Listing: 2, 20 s each"]


@pytest.mark.parametrize(("columns", "bar"), [(100, "━" * 6 + "·" * 18 + " "), (50, "")])
def test_a_narrow_terminal_keeps_the_numbers(at, capsys, monkeypatch, columns, bar):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", str(columns))
    progress = ConsoleProgress()
    for seconds, done in [(0, 0), (1, 25), (2, 100)]:
        at(seconds)
        progress.advance("Reading", done, 100)
    line = bar + "Reading: 25 of 100, 25/s, 3 s left"
    assert capsys.readouterr().err == f"\r{line}\r\r{' ' * len(line)}\r"
