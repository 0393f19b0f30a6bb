"""Choosing and checking a device, and `doctor`. GPUs and their faults are simulated."""

import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from curbside import CurbsideError, Workspace
from curbside.cli.app import build_app
from curbside.models import device, device_check, device_choice, torch_operators
from curbside.models.device_check import NETWORKS, Check
from curbside.models.device_choice import choose_device, find_device
from curbside.models.runtime import Network, sample_frames
from curbside.models.torch_runner import TorchRunner
from curbside.pipelines import doctor


@pytest.fixture(autouse=True)
def new_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(doctor, "_MAX_SECONDS_PER_TIMING", 0.01)
    device_choice._choose_and_check.cache_clear()
    yield
    device_choice._choose_and_check.cache_clear()


@pytest.fixture
def four_gpus(monkeypatch):
    monkeypatch.setattr(device_choice, "_may_have_gpu", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 4)


@pytest.fixture
def faulty_kernel(monkeypatch):
    monkeypatch.setitem(torch_operators.OPERATORS, "Relu", torch.abs)


@pytest.mark.parametrize(("name", "chosen"), [("auto", "cuda:2"), ("cuda", "cuda:2"), ("cuda:1", "cuda:1")])
def test_under_torchrun_a_process_takes_the_gpu_of_its_local_rank(name, chosen, four_gpus, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "2")
    monkeypatch.setattr(device_check, "check_device", lambda _: [Check("triage", None)])
    assert choose_device(name) == chosen


@pytest.mark.parametrize(
    ("name", "message"), [("cuda:4", "has 4 GPUs"), ("mps", "has only cuda:0"), ("gpu", "isn't the name of a device")]
)
def test_a_device_that_is_not_there_is_named(name, message, four_gpus):
    with pytest.raises(CurbsideError, match=message):
        find_device(name)


def test_auto_leaves_a_faulty_gpu_for_the_cpu_and_says_so(four_gpus, monkeypatch, caplog):
    monkeypatch.setattr(device_check, "check_device", lambda _: [Check("triage", "no kernel image is available")])
    assert choose_device("auto") == "cpu"
    assert "cuda:0 failed its check (triage: no kernel image is available). The CPU is used" in caplog.text


def test_a_device_that_gives_wrong_answers_is_refused_before_any_work(faulty_kernel, signs, tmp_path):
    with pytest.raises(CurbsideError, match=r"torch-cpu failed its check \(triage: wrong answers.*--device cpu"):
        Workspace(tmp_path / "w").triage(signs, device="torch-cpu")
    assert not list(tmp_path.iterdir())


def test_a_pass_is_remembered_until_a_library_changes(monkeypatch):
    checked = []
    monkeypatch.setattr(device_check, "_check", lambda name, *_: checked.append(name) or Check(name, None))
    device_check.require_working("torch-cpu")
    device_check.require_working("torch-cpu")
    assert checked == [*NETWORKS, "training"]
    monkeypatch.setattr(device_check, "installed_version", lambda _: "99")
    device_check.require_working("torch-cpu")
    assert checked == [*NETWORKS, "training"] * 2


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_device_passes_its_check_in_a_program_that_has_turned_gradients_off(mode, monkeypatch):
    monkeypatch.setattr(device_check, "NETWORKS", {})
    with mode():
        assert choose_device("torch-cpu") == "torch-cpu"


@pytest.mark.parametrize(
    ("architecture", "precision"),
    [("gfx906", torch.float32), ("gfx1030", torch.float32), ("gfx90a:xnack-", torch.bfloat16)],
)
def test_an_amd_gpu_computes_in_bfloat16_only_if_its_hardware_has_it(architecture, precision, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(gcnArchName=architecture))
    assert device.fastest_precision(torch.device("cuda:0")) == precision


def test_a_network_that_a_device_gets_wrong_runs_on_the_cpu_under_the_cpus_key(faulty_kernel, caplog):
    file, side = NETWORKS["small CNN"]
    network, frames = Network(file, "cnn", side, 1), sample_frames(side, 3)
    moved = network.on("torch-cpu")
    assert np.array_equal(moved.run(frames), network.run(frames)) and moved.cache_key == network.cache_key
    assert "can't run on torch-cpu (its answers differ from the CPU's), so it uses the CPU" in caplog.text


def test_a_gpu_leaves_close_calls_to_the_cpu():
    file, side = NETWORKS["traced transformer"]
    network, frames, is_close = Network(file, "vit", side, 1), sample_frames(side, 3), np.array([False, True, False])
    outputs = replace(network, close_calls=lambda _: is_close, device="torch-cpu").run(frames)
    assert np.array_equal((outputs == network.run(frames)).all(1), is_close)


def test_the_batch_size_follows_the_devices_memory(monkeypatch):
    def batch_size(gigabytes, limit=None):
        monkeypatch.setattr(device, "_CPU_MEMORY", gigabytes * 2**30)
        return TorchRunner(*NETWORKS["triage"], "torch-cpu", limit).batch_size

    assert (batch_size(0.01), batch_size(8), batch_size(80), batch_size(80, limit=8)) == (1, 32, 256, 8)


OUT_OF_MEMORY = [
    torch.OutOfMemoryError("HIP ran short"),
    RuntimeError("MPS backend out of memory (MPS allocated: 9.01 GB)"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
]


@pytest.mark.parametrize("error", OUT_OF_MEMORY, ids=["rocm", "apple", "cublas"])
def test_running_out_of_memory_halves_the_batch_and_goes_on(error):
    runner, frames = TorchRunner(*NETWORKS["small CNN"], "torch-cpu", 32), sample_frames(48, 21)
    graph, expected, room = runner._graph, runner.run(frames), 5

    def run_if_it_fits(batch):
        if len(batch) > room:
            raise error
        return graph(batch)

    runner._graph = run_if_it_fits
    assert runner.run(frames) == pytest.approx(expected, abs=1e-3) and runner.batch_size == 4
    room = 0
    with pytest.raises(CurbsideError, match="no memory left for even one photo"):
        runner.run(frames)


def test_only_a_failed_allocation_counts_as_out_of_memory():
    with pytest.raises(RuntimeError) as too_large:
        torch.empty(2**60, dtype=torch.uint8)
    assert device.is_out_of_memory(too_large.value)
    assert not device.is_out_of_memory(RuntimeError("CUDA error: an illegal memory access was encountered"))


@pytest.mark.parametrize(("name", "first"), [(None, "cpu"), ("torch-cpu", "torch-cpu")])
def test_doctor_checks_and_times_every_network_and_creates_no_workspace(tmp_path, name, first):
    diagnosis = Workspace(tmp_path / "w").doctor(device=name)
    assert diagnosis.works and diagnosis.devices[0].name == first
    for report in diagnosis.devices:
        assert [check.network for check in report.checks if check.photos_per_second] == [*NETWORKS, "training"]
    assert diagnosis.versions["torch"] and diagnosis.free_bytes > 0 and not (tmp_path / "w").exists()


def test_doctor_fails_on_a_faulty_device_and_its_earlier_pass_is_forgotten(faulty_kernel, tmp_path):
    device_check._remember("torch-cpu", has_passed=True)
    result = CliRunner().invoke(build_app(), ["doctor", "--device", "torch-cpu", "-w", str(tmp_path / "w")])
    assert result.exit_code == 1 and "FAILED: wrong answers" in result.stdout and "Free disk" in result.stdout
    with pytest.raises(CurbsideError, match="failed its check"):
        choose_device("torch-cpu")


def test_without_a_gpu_auto_imports_no_torch(signs, tmp_path):
    program = (
        "import sys, curbside; from curbside.models import device_choice; device_choice.driver_files = list; "
        "curbside.Workspace(sys.argv[1]).triage(sys.argv[2]); assert not {'torch', 'onnx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "w", next(signs.rglob("*.jpg"))], check=True)
