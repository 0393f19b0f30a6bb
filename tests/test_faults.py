import random
import signal
import subprocess
import sys
import time

import pytest

from isolated import can_isolate, isolated

CURBSIDE = [sys.executable, "-m", "curbside"]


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


def test_with_no_network_a_download_names_the_way_round(signs, require, tmp_path):
    require(can_isolate(), "network namespaces")
    command = isolated(
        "env", f"HF_HUB_CACHE={tmp_path}", *CURBSIDE, "run", signs, "--method=backbone", "-w", tmp_path / "w"
    )
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and "Give a folder that holds it with --backbone" in done.stderr.splitlines()[-1]
