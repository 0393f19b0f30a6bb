import json
import os
import subprocess
import sys

import pytest

from curbside import cpus

V1 = "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n0::/\n"


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "max 100000\n"}, None),
        ("0::/pod/a:b\n", {"pod/cpu.max": "300000 100000\n", "pod/a:b/cpu.max": "800000 100000\n"}, 3),
        (V1, {"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "50000\n"}, 4),
        (V1, {"cpu/docker/abc/cpu.cfs_quota_us": "100000\n", "cpu/docker/abc/cpu.cfs_period_us": "100000\n"}, 1),
        (V1, {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
        (None, {}, None),
    ],
)
def test_the_quota_is_read_from_either_version_of_cgroups(groups, files, quota, tmp_path):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | {"proc/self/cgroup": groups} if groups else {}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpus.cpu_quota(tmp_path) == quota


@pytest.mark.parametrize(("quota", "cores", "variable"), [(None, 64, None), (100, 64, None), (4, 4, "4")])
def test_a_quota_limits_threads_unless_the_user_has_chosen(quota, cores, variable, monkeypatch):
    monkeypatch.setattr(os, "environ", {"OMP_NUM_THREADS": "7"})
    monkeypatch.setattr(cpus, "_visible_cpus", lambda: 64)
    monkeypatch.setattr(cpus, "cpu_quota", lambda: quota)
    cpus.limit_thread_pools()
    assert (cpus.usable_cpus(), os.environ.get("POLARS_MAX_THREADS")) == (cores, variable)
    assert os.environ["OMP_NUM_THREADS"] == "7"


@pytest.mark.parametrize("imported_first", ["json", "torch"])
def test_opening_a_workspace_under_a_quota_limits_each_librarys_pool(imported_first):
    program = f"""
import {imported_first}, json, curbside, curbside.cpus
curbside.cpus.cpu_quota, curbside.cpus._visible_cpus = lambda: 1, lambda: 64
curbside.Workspace()
import polars, threadpoolctl, torch
pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
print(json.dumps([torch.get_num_threads(), polars.thread_pool_size(), *pools]))
"""
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_THREADS")}
    threads = json.loads(subprocess.check_output([sys.executable, "-c", program], env=environment))
    assert len(threads) > 2 and set(threads) == {1}
