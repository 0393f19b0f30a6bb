"""Load `serve` beside a plain handler, and time one prediction from a cold start. Needs `wrk` and `python-multipart`.

Usage: shipping.py MODEL PHOTO [--seconds N], where MODEL is a sign model of the standard effort.
"""

import argparse
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

from timing import CURBSIDE, PEERS, timed


def requests_per_second(command, photo, seconds):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    request = httpx.Request(
        "POST", url := f"http://127.0.0.1:{port}/predict", files={"file": ("sign.jpg", photo.read_bytes())}
    )
    with (
        subprocess.Popen([*command, str(port)], stdout=subprocess.DEVNULL) as server,
        tempfile.NamedTemporaryFile("w") as script,
    ):
        body = "".join(f"\\{byte:03}" for byte in request.read())
        script.write(
            f'wrk.method, wrk.body, wrk.headers["Content-Type"] = "POST", "{body}", "{request.headers["content-type"]}"'
        )
        script.flush()
        try:
            for _ in range(300):
                with socket.socket() as client:
                    if not client.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.1)
            printed = timed("wrk", "-t1", "-c16", f"-d{seconds}", "-s", script.name, url).output
        finally:
            server.kill()
    return float(re.search(r"Requests/sec: *([\d.]+)", printed)[1]), re.findall(r"(?:Non-2xx|Socket errors).*", printed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--seconds", type=int, default=60)
    arguments = parser.parse_args()
    model, photo = arguments.model, arguments.photo
    own, errors = requests_per_second([CURBSIDE, "serve", model, "--port"], photo, arguments.seconds)
    peer, peer_errors = requests_per_second(
        [sys.executable, PEERS / "plain_server.py", model], photo, arguments.seconds
    )
    print(f"serve: {own:,.0f} requests/s, errors {errors}; plain: {peer:,.0f}, errors {peer_errors}; {own / peer:.2f}×")
    print(f"one photo from a cold start: {timed(CURBSIDE, 'predict', model, photo, repeats=5).seconds:.2f} s")


if __name__ == "__main__":
    main()
