"""No command opens a connection by itself. The kernel's counters see what native libraries send too."""

import subprocess
import sys

from isolated import can_isolate, isolated

ATTEMPTS = ("IpOutRequests", "IpOutNoRoutes", "Ip6OutRequests", "Ip6OutNoRoutes")
SCRIPT = """
    set -e; signs=$0 backbone=$1 python=$2
    curbside() { env -u CI -u HF_HUB_OFFLINE HOME="$PWD" "$python" -m curbside "$@" >&2; }
    curbside doctor
    curbside triage "$signs"
    curbside run "$signs" --network linear --epochs 1 --name small
    curbside run "$signs" --backbone "$backbone" --image-size 40 --no-regions --name large
    curbside predict large "$signs"
    curbside export small small.onnx --int8
    curbside robustness small --sample 4
    nstat -asz > before
    "$python" -c "from socket import *; own = create_server(('127.0.0.1', 0)); create_connection(own.getsockname())"
    nstat -asz > after
"""


def attempts(file):
    return sum(int(line.split()[1]) for line in file.read_text().splitlines() if line.startswith(ATTEMPTS))


def test_no_command_sends_a_packet(signs, backbone, require, tmp_path):
    require(can_isolate(), "network namespaces")
    subprocess.run(isolated("sh", "-c", SCRIPT, signs, backbone, sys.executable), cwd=tmp_path, check=True)
    assert attempts(tmp_path / "before") == 0 < attempts(tmp_path / "after")
