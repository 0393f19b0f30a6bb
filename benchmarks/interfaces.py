"""Time each feature through each interface beside its fastest peer, and print a Markdown table.

Usage: interfaces.py DATA SIGN_MODEL CAR_MODEL --peers PYTHON [--only FEATURE...] [--piles PILE...] [--keep DIR]
PYTHON has ultralytics, openvino, transformers, cleanvision, fastapi, uvicorn and python-multipart. HTTP needs `wrk`.
"""

import argparse
import re
import socket
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

from piles import phone_photos, variations
from timing import CURBSIDE, PEERS, timed

# For each: Curbside's command, its peer, its route, and the piles to time it on.
CARS, PHONES = ["20 cars", "14,000 cars"], ["20 phone photos", "200 phone photos"]
FEATURES = {
    "copies": ("add", "cleanvision_copies", None, ["20 signs", "126,000 signs", *CARS, *PHONES]),
    "triage": ("triage", "yolo_and_two_cnns", "triage", [*CARS, *PHONES]),
    "signs": ("predict", "yolo_classifier", "predict", ["20 signs", "126,000 signs", *PHONES]),
    "cars": ("predict", "siglip_exported", "predict", ["20 cars", "4,000 cars", *PHONES]),
}
# A call in a process that has made one before, as in a notebook.
IN_PYTHON = """
import pathlib, sys, time, curbside
command, workspace, *model, folder = sys.argv[1:]
call = getattr(curbside.Workspace(workspace), command)
call(*model, sorted(pathlib.Path(folder).rglob("*.jpg"))[:2])
started = time.perf_counter()
call(*model, folder)
print(time.perf_counter() - started)
"""


def pile(name, data, scratch):
    number, kind = name.split(" ", 1)
    number, folder = int(number.replace(",", "")), scratch / name
    if kind == "phone photos":
        return phone_photos(data, folder, number)
    return variations(sorted((data / ("gtsrb/test" if kind == "signs" else "listings")).rglob("*.jpg")), folder, number)


def requests_per_second(command, route, photo, seconds, scratch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    request = httpx.Request("POST", url := f"http://127.0.0.1:{port}/{route}", files={"file": photo.read_bytes()})
    (body := scratch / "body").write_bytes(request.read())
    (script := scratch / "post.lua").write_text(
        f'wrk.method, wrk.body = "POST", io.open([[{body}]], "rb"):read("*a")\n'
        f'wrk.headers["Content-Type"] = "{request.headers["content-type"]}"'
    )
    with subprocess.Popen([*map(str, command), str(port)], stdout=subprocess.DEVNULL) as server:
        try:
            with httpx.Client(transport=httpx.HTTPTransport(retries=8), timeout=60, trust_env=False) as client:
                client.send(request).raise_for_status()
            printed = timed("wrk", "-t1", "-c16", f"-d{seconds}", "--timeout=30", "-s", script, url).output
        finally:
            server.kill()
    if errors := re.findall(r"(?:Non-2xx|Socket errors).*", printed):
        sys.exit(f"{command}: {errors}")
    return float(re.search(r"Requests/sec: *([\d.]+)", printed)[1])


def compare(feature, arguments, scratch):
    command, script, route, piles = FEATURES[feature]
    model = [getattr(arguments, feature)] if command == "predict" else []

    def peer(action):
        return arguments.peers, PEERS / f"{script}.py", action, scratch

    def fresh():
        return tempfile.mkdtemp(dir=scratch)

    timed(*peer("prepare"))
    for name in (name for name in piles if name in (arguments.piles or piles)):
        folder = pile(name, arguments.data, scratch)
        rounds = []
        for _ in range(3 if name.startswith("20 ") else 1):
            theirs = timed(*peer("batch"), folder)
            whole = timed(CURBSIDE, command, *model, folder, "-w", fresh())
            call = timed(sys.executable, "-c", IN_PYTHON, command, fresh(), *model, folder)
            rounds.append([whole.seconds, theirs.seconds, float(call.output), float(theirs.output.split()[-1])])
        whole, cold, call, warm = map(statistics.median, zip(*rounds, strict=True))
        cells = [against(whole, cold), against(call, warm), "", ""]
        if route and name.startswith("20 "):
            load = route, min(folder.rglob("*.jpg")), arguments.seconds, scratch
            own = requests_per_second([CURBSIDE, "serve", *(model or ["triage"]), "--port"], *load)
            cells[2] = f"{own:,.0f} a second, {own / requests_per_second(peer('serve'), *load):.1f}×"
        if model and name.startswith("20 "):
            timed(CURBSIDE, "export", *model, file := scratch / "model.onnx", "--sample=4", "--overwrite")
            cells[3] = against(float(timed(sys.executable, PEERS.parent / "exported.py", file, folder).output), warm)
        print(f"| {feature} | {name} | {' | '.join(cells)} |", flush=True)


def against(own, theirs):
    return f"{own:.{3 if own < 0.1 else 2 if own < 10 else 0}f} s, {theirs / own:.1f}×"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds gtsrb/, listings/ and dealer/")
    parser.add_argument("signs", type=Path, help="a sign model of the standard effort")
    parser.add_argument("cars", type=Path, help="a model of the cars preset")
    parser.add_argument("--peers", required=True, metavar="PYTHON", help="Ultralytics is AGPL: keep it apart")
    parser.add_argument("--only", nargs="+", choices=FEATURES, default=list(FEATURES))
    parser.add_argument("--piles", nargs="+")
    parser.add_argument("--seconds", type=int, default=10, help="of each load on a server")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the piles here, for the next run")
    arguments = parser.parse_args()
    print("| feature | pile | command | Python | HTTP | export |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for feature in arguments.only:
            compare(feature, arguments, arguments.keep or Path(scratch))


if __name__ == "__main__":
    main()
