"""An export as its users run it. Usage: exported.py FILE.onnx FOLDER. Prints the seconds that the photos took."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session, paths = onnxruntime.InferenceSession(sys.argv[1], options), sorted(Path(sys.argv[2]).rglob("*.jpg"))


def answer(path):
    return session.run(None, {"photo": np.asarray(Image.open(path))})[0].argmax()


answer(paths[0])
started = time.perf_counter()
with ThreadPoolExecutor(os.cpu_count()) as pool:
    list(pool.map(answer, paths))
print(time.perf_counter() - started)
