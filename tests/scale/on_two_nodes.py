"""Started by test_cluster.py inside a network namespace: every stage on a Ray cluster that loses a worker."""

import os
import signal
import socket
import sys
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import polars as pl
import psutil

from curbside import Workspace


def kill_a_busy_worker(killed, cache):
    while not killed:
        time.sleep(0.01)
        for process in psutil.Process().children(recursive=True) if any(cache.glob("outputs-*/*.npy")) else []:
            try:
                if process.cmdline()[0].startswith("ray::Map"):
                    process.send_signal(signal.SIGKILL)
                    return killed.append(process.pid)
            except (psutil.Error, IndexError):
                pass
    return None


def main(photos, model, backbone, out):
    assert [name for _, name in socket.if_nameindex() if name not in ("tunl0", "sit0", "ip6tnl0")] == ["lo"]
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        for _ in range(2):
            cluster.add_node(
                num_cpus=1, object_store_memory=2**27, node_ip_address="127.0.0.1", include_dashboard=False
            )
        os.environ["CURBSIDE_CLUSTER"] = cluster.address
        workspace, killed = Workspace(out / "w"), []
        threading.Thread(target=kill_a_busy_worker, args=[killed, out / "w/cache"], daemon=True).start()
        workspace.triage(photos).table.write_parquet(out / "triage.parquet")
        assert killed and len(cluster.list_all_nodes()) == 2
        workspace.predict(model, photos).write_parquet(out / "predict.parquet")
        workspace.run(photos, backbone=backbone, regions=False, name="m")
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=photos))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        names = [path.relative_to(photos) for path in sorted(photos.glob("Stop/*/*"))] + ["missing.jpg"]
        urls = pl.DataFrame({"url": [f"http://127.0.0.1:{server.server_port}/{name}" for name in names]})
        workspace.add(urls, allow_private=True).files.write_parquet(out / "urls.parquet")
    finally:
        ray.shutdown()
        cluster.shutdown()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3], Path(sys.argv[4]))
