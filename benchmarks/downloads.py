"""Measure the downloader, and `add` on URLs, against a server on loopback. Every time is that of a whole process.

Usage: downloads.py PHOTOS [--urls N] [--delays SECONDS...] [--img2dataset PYTHON]

With a delay, the connections are the limit, and with none the CPU is. img2dataset imports libraries that report usage,
so it runs only in a network namespace: put `unshare -rn sh -c 'ip link set lo up && exec "$@"' -` before the command.
"""

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import CURBSIDE, PEERS, timed

DOWNLOAD_ONLY = """
import sys
from curbside import Progress, Settings
from curbside.pipelines.store import Store
settings = Settings(allow_private=True, connections=int(sys.argv[3]))
files = Store(sys.argv[2], Progress()).read(sys.argv[1], settings).files
sys.exit(int((files["status"] != "used").any()))
"""


def commands(urls, folder, arguments):
    """Return each job's command. The peer's `keep` does the downloader's work, and its `decode` is closer to `add`."""
    connections = arguments.connections
    jobs = {
        "download": [sys.executable, "-c", DOWNLOAD_ONLY, urls, folder, connections],
        "add": [CURBSIDE, "add", urls, "--allow-private", "--connections", connections, "-w", folder],
    }
    if arguments.img2dataset:
        peer = [arguments.img2dataset, PEERS / "img2dataset_download.py", urls, folder, connections, os.cpu_count()]
        for output_format, mode in [("webdataset", "keep"), ("files", "keep"), ("webdataset", "decode")]:
            jobs[f"img2dataset-{output_format}-{mode}"] = [*peer, output_format, mode]
    return {name: command for name, command in jobs.items() if not arguments.only or name in arguments.only}


def ask_server(server):
    """Return the server's CPU seconds, its requests since the last call, and the seconds that those took."""
    print(file=server.stdin, flush=True)
    return tuple(map(float, server.stdout.readline().split()))


def measure(name, command, server, count):
    server_before, cpu_before = ask_server(server)[0], sum(os.times()[2:4])
    run = timed(*command)
    server_after, requests, busy_seconds = ask_server(server)
    cpu = sum(os.times()[2:4]) - cpu_before
    print(
        f"  {name}: {count / run.seconds:,.0f} URLs/s in all, {requests / busy_seconds:,.0f} from the first request to"
        f" the last; {requests:,.0f} requests; CPU {cpu / count * 1e6:,.0f} µs a URL, and the server's"
        f" {(server_after - server_before) / count * 1e6:,.0f}; {run.gigabytes:.2f} GB",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", help="a folder of JPEGs to serve")
    parser.add_argument("--urls", type=int, default=30_000)
    parser.add_argument("--connections", type=int, default=64)
    parser.add_argument("--delays", nargs="+", default=["0.05", "0"])
    parser.add_argument("--img2dataset", metavar="PYTHON", help="the Python of an environment that has img2dataset")
    parser.add_argument("--only", nargs="+", metavar="JOB")
    arguments = parser.parse_args()
    if arguments.img2dataset and [name for _, name in socket.if_nameindex()] != ["lo"]:
        parser.error("img2dataset runs only where loopback is the only network interface")
    for delay in arguments.delays:
        print(f"{arguments.urls:,} URLs that take {float(delay) * 1000:.0f} ms, on {arguments.connections} connections")
        serve = [sys.executable, Path(__file__).with_name("slow_server.py"), arguments.photos, delay]
        with (
            tempfile.TemporaryDirectory() as scratch,
            subprocess.Popen(serve, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server,
        ):
            try:
                port, urls, folder = int(server.stdout.readline()), Path(scratch, "urls.txt"), Path(scratch, "photos")
                urls.write_text("".join(f"http://127.0.0.1:{port}/{number}.jpg\n" for number in range(arguments.urls)))
                for name, command in commands(urls, folder, arguments).items():
                    measure(name, command, server, arguments.urls)
                    if reports := list(folder.glob("*_stats.json")):
                        print(f"    saved {sum(json.loads(file.read_text())['successes'] for file in reports):,}")
                    shutil.rmtree(folder)
            finally:
                server.kill()


if __name__ == "__main__":
    main()
