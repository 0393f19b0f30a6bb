"""What the peers of `interfaces.py` share. Each is called as `PEER.py prepare|batch|serve SCRATCH FOLDER|PORT`."""

import io
import os
import sys
import time
from pathlib import Path

os.environ |= {"YOLO_OFFLINE": "true", "ORT_DISABLE_TELEMETRY": "1", "CI": "true"}  # the last quiets OpenVINO


def play(load, prepare=None):
    """`load(scratch, alone)` gives a function from files to answers, tuned for one file at a time if `alone`."""
    action, scratch, *rest = sys.argv[1:]
    if action == "prepare":
        prepare and prepare(Path(scratch))
    elif action == "batch":
        answer, paths = load(Path(scratch), False), sorted(map(str, Path(rest[0]).rglob("*.jpg")))
        answer(paths[:2])
        started = time.perf_counter()
        assert len(answer(paths)) == len(paths)
        print(time.perf_counter() - started)
    else:
        serve(load(Path(scratch), True), int(rest[0]))


def serve(answer, port):
    import uvicorn
    from fastapi import FastAPI, UploadFile

    app = FastAPI()

    @app.post("/{route}")
    async def respond(file: UploadFile):
        return {"label": answer([io.BytesIO(await file.read())])[0]}

    uvicorn.run(app, host="127.0.0.1", port=port, log_level="error")


def openvino(file, hint):
    import openvino

    return openvino.Core().compile_model(file, "CPU", {"PERFORMANCE_HINT": hint})
