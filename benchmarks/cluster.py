"""Time triage on a Ray cluster of two one-core nodes, beside the same job without Ray.

Usage: cluster.py DATA
Run it only inside a network namespace with no outside route, as in
unshare --net --map-root-user sh -c 'ip link set lo up && python cluster.py DATA'
"""

import os
import socket
import sys
import tempfile
from pathlib import Path

from timing import CURBSIDE, timed


def main(data, scratch, photos=30_000):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], __doc__
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    from ray.cluster_utils import Cluster

    (folder := scratch / "photos").mkdir()
    originals = [path.read_bytes() for path in sorted((data / "dealer").glob("*/*.jpg"))]
    for number in range(photos):  # a byte after the picture's end makes each file another content
        (folder / f"{number}.jpg").write_bytes(originals[number % len(originals)] + str(number).encode())
    local, cluster = timed(CURBSIDE, "triage", folder, "-w", scratch / "local"), Cluster()
    try:
        for _ in range(2):
            cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False)
        os.environ["CURBSIDE_CLUSTER"] = cluster.address
        spread = timed(CURBSIDE, "triage", folder, "-w", scratch / "ray")
    finally:
        cluster.shutdown()
    print(
        f"triage of {photos:,} photos: {local.seconds:.0f} s locally, {spread.seconds:.0f} s on Ray: "
        f"{local.seconds / spread.seconds:.0%}"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]).resolve(), Path(temporary))
