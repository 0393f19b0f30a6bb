"""Running a command where it can reach nothing but itself. Ray probes cloud metadata addresses when it starts."""

import subprocess

_PREFIX = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]


def isolated(*command):
    return [*_PREFIX, *map(str, command)]


def can_isolate():
    try:
        return subprocess.run(isolated("true"), capture_output=True).returncode == 0
    except FileNotFoundError:
        return False
