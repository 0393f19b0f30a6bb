import random
import signal
import subprocess
import sys
import time

import pytest

from isolated import can_isolate, isolated

CURBSIDE = [sys.executable, "-m", "curbside"]

ON_A_FULL_DISK = """
import os, shutil, sys, httpx, pytest
from curbside import CurbsideError, Workspace, storage

def fill(room):
    with open("disk/filler", "wb") as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage("disk").free - room)

storage._SPARE_BYTES, wanted = -1e12, Workspace("unbroken").triage(sys.argv[1]).table
for job, room in [("add", 0), ("add", 100_000), ("triage", 150_000), ("triage", 500_000)]:
    workspace = Workspace(f"disk/{job}{room}")
    fill(room)
    with pytest.raises((CurbsideError, OSError), match="full"):
        getattr(workspace, job)(sys.argv[1])
    os.remove("disk/filler")
    assert workspace.triage(sys.argv[1]).table.equals(wanted)
with workspace.label("c", classes=["a", "b"], port=0, backbone=".") as app, httpx.Client(base_url=app.url) as page:
    photos = page.post("api/next", json={"tab": "x", "held": [], "number": 2}).json()["photos"]
    first, second = ({"photos": [photo["id"]], "label": "a", "screen": "queue"} for photo in photos)
    page.post("api/answer", json=first).raise_for_status()
    fill(0)
    assert "full" in page.post("api/answer", json=second).json()["detail"]
    os.remove("disk/filler")
assert len(workspace.export_labels("c")) == 1
"""


def commands(signs):
    return [
        ["add", signs],
        ["triage", "--csv", "triage.csv"],
        ["train", "--effort=quick", "--epochs=8", "--width=8", "--name=m", "--overwrite"],
    ]


def results(folder):
    return [(folder / name).read_bytes() for name in ("triage.csv", "w/models/m/network.onnx", "w/reports/m/split.csv")]


@pytest.fixture(scope="module")
def unbroken(signs, tmp_path_factory):
    folder, seconds = tmp_path_factory.mktemp("unbroken"), []
    for command in commands(signs):
        started = time.monotonic()
        subprocess.run([*CURBSIDE, *command, "-w", "w"], cwd=folder, check=True)
        seconds.append(time.monotonic() - started)
    return results(folder), seconds


def test_jobs_that_are_killed_or_interrupted_finish_with_the_same_result(signs, unbroken, tmp_path):
    chance = random.Random(0)
    for command, seconds in zip(commands(signs), unbroken[1], strict=True):
        for sent in (signal.SIGINT, signal.SIGKILL):
            with subprocess.Popen([*CURBSIDE, *command, "-w", "w"], cwd=tmp_path) as process:
                time.sleep(chance.uniform(0.5, 0.85) * seconds)
                process.send_signal(sent)
        subprocess.run([*CURBSIDE, *command, "-w", "w"], cwd=tmp_path, check=True)
    assert results(tmp_path) == unbroken[0]


def test_two_runs_at_once_in_one_workspace_agree(signs, tmp_path):
    command = [*CURBSIDE, "run", signs, "--network=linear", "--epochs=2", "-w", tmp_path]
    assert [process.wait() for process in [subprocess.Popen(command) for _ in range(2)]] == [0, 0]
    first, second = ((tmp_path / "models" / name / "network.onnx").read_bytes() for name in ("model", "model-2"))
    assert first == second


def test_a_full_disk_is_named_and_running_again_finishes_the_job(signs, unbroken, require, tmp_path):
    """With no network either, which none of this may need."""
    require(can_isolate(), "network namespaces")
    script = """
        mkdir w && mount -t tmpfs -o size=100m none w && "$@" add "$0" -w w
        unchecked='import curbside.storage as s; s._SPARE_BYTES = -1e12; from curbside.cli.app import main; main()'
        for room in 60 1700; do
            fallocate -l $(( $(df --output=avail -k w | tail -1) - room ))k w/filler
            "$1" -c "$unchecked" train --effort=quick --epochs=8 --width=8 --name=m -w w 2>>errors && exit 9
            rm w/filler
        done
        "$@" train --effort=quick --epochs=8 --width=8 --name=m -w w && cp w/models/m/network.onnx .
    """
    subprocess.run(isolated("unshare", "--mount", "sh", "-c", script, signs, *CURBSIDE), cwd=tmp_path, check=True)
    errors = (tmp_path / "errors").read_text()
    assert (
        errors.count("Error: ") == 2
        and "Traceback" not in errors
        and (tmp_path / "network.onnx").read_bytes() == unbroken[0][1]
    )


def test_a_full_disk_costs_add_triage_and_label_nothing_that_they_acknowledged(signs, require, tmp_path):
    require(can_isolate(), "network namespaces")
    (tmp_path / "job.py").write_text(ON_A_FULL_DISK)
    script = 'mkdir disk && mount -t tmpfs -o size=80m none disk && "$0" job.py "$1"'
    subprocess.run(isolated("unshare", "--mount", "sh", "-c", script, sys.executable, signs), cwd=tmp_path, check=True)


def test_with_no_network_a_download_names_the_way_round(signs, require, tmp_path):
    require(can_isolate(), "network namespaces")
    command = isolated(
        "env", f"HF_HUB_CACHE={tmp_path}", *CURBSIDE, "run", signs, "--method=backbone", "-w", tmp_path / "w"
    )
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and "Give a folder that holds it with --backbone" in done.stderr.splitlines()[-1]
