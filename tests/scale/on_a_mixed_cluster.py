"""Started by test_cluster.py inside a network namespace: a Ray cluster in which only one node claims a GPU.

That node has no CPU for tasks, so nothing finishes unless the other node decodes. Its GPU is torch's CPU device.
"""

import os
import socket
import sys
from pathlib import Path

from curbside import Workspace


def main(photos, model, out):
    assert [name for _, name in socket.if_nameindex() if name not in ("tunl0", "sit0", "ip6tnl0")] == ["lo"]
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        for resources in ({"num_cpus": 1, "num_gpus": 0}, {"num_cpus": 0, "num_gpus": 1}):
            cluster.add_node(
                **resources, object_store_memory=2**27, node_ip_address="127.0.0.1", include_dashboard=False
            )
        os.environ["CURBSIDE_CLUSTER"] = cluster.address
        workspace = Workspace(out / "w")
        workspace.triage(photos, device="torch-cpu").table.write_parquet(out / "triage.parquet")
        workspace.predict(model, photos, device="torch-cpu").write_parquet(out / "predict.parquet")
        assert "torch" not in sys.modules  # The networks ran elsewhere.
    finally:
        ray.shutdown()
        cluster.shutdown()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
