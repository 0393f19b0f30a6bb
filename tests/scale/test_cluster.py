import json
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from curbside import Workspace
from curbside.inference.triage_network import triage_network

from isolated import can_isolate, isolated


@pytest.fixture(autouse=True)
def namespace(require):
    require(can_isolate(), "network namespaces")


def test_a_cluster_that_loses_a_worker_gives_the_same_rows_each_once(signs, trained, backbone, tmp_path):
    script = Path(__file__).with_name("on_two_nodes.py")
    subprocess.run(
        isolated(sys.executable, script, signs, trained[1].model, backbone, tmp_path), check=True, timeout=400
    )
    local = Workspace(tmp_path / "local")
    assert pl.read_parquet(tmp_path / "triage.parquet").equals(local.triage(signs).table)
    assert pl.read_parquet(tmp_path / "predict.parquet").equals(local.predict(trained[1].model, signs))
    wanted = local.run(signs, backbone=backbone, regions=False).model / "tensors.safetensors"
    assert (tmp_path / "w/models/m/tensors.safetensors").read_bytes() == wanted.read_bytes()
    assert dict(pl.read_parquet(tmp_path / "urls.parquet")["status"].value_counts().rows()) == {"used": 30, "failed": 1}


def test_a_mixed_cluster_decodes_on_every_node_and_runs_networks_on_its_gpu(signs, trained, tmp_path):
    script, photos = Path(__file__).with_name("on_a_mixed_cluster.py"), signs / "Stop"
    subprocess.run(isolated(sys.executable, script, photos, trained[1].model, tmp_path), check=True, timeout=400)
    local = Workspace(tmp_path / "local")
    # Ray gives its worker one thread, so torch adds in another order and the last digits of a confidence differ.
    for name, expected in [
        ("triage", local.triage(photos, device="torch-cpu").table),
        ("predict", local.predict(trained[1], photos, device="torch-cpu")),
    ]:
        assert_frame_equal(pl.read_parquet(tmp_path / f"{name}.parquet"), expected, abs_tol=1e-4)
    cache_keys = [folder.name for folder in tmp_path.glob("w/cache/outputs-*")]
    assert cache_keys == [f"outputs-{triage_network('torch-cpu').cache_key}"]


def test_two_processes_train_one_model(signs, tmp_path):
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        "-m",
        "curbside",
    ]
    command = isolated(
        "env", "GLOO_SOCKET_IFNAME=lo", *launch, "run", signs, "--effort=quick", "--epochs=20", "-w", tmp_path
    )
    printed = subprocess.check_output(command, text=True, timeout=300)
    assert printed.count("Report:") == 1 and [folder.name for folder in (tmp_path / "models").iterdir()] == ["model"]
    assert json.loads((tmp_path / "reports/model/metrics.json").read_text())["test"]["accuracy"] > 0.7
    assert len(list(tmp_path.glob("cache/training/*.onnx"))) == 1  # named by its weights, so both ended with the same
