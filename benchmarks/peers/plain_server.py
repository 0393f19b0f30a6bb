"""The usual FastAPI and PyTorch handler, around a Curbside model's network. Usage: plain_server.py MODEL PORT"""

import io
import sys
from pathlib import Path

import numpy as np
import torch
import uvicorn
from fastapi import FastAPI, UploadFile
from PIL import Image

from curbside.images.preprocess import FromFrames, Preprocessor
from curbside.models.architectures import Shape, build
from curbside.models.folder import load_model

model = load_model(Path(sys.argv[1]))
network = build("compact", Shape(len(model.classes), 48, 32, 1, 0))
network.load_state_dict({name: torch.from_numpy(value) for name, value in model.members[0].weights.items()})
network = FromFrames(network, Preprocessor(48, foveated=True), 48).eval()
torch.set_num_threads(1)  # its best: a second thread only competes with the server
app = FastAPI()


@app.post("/predict")
async def predict(file: UploadFile):
    pixels = np.array(Image.open(io.BytesIO(await file.read())).convert("RGB").resize((48, 48)))
    with torch.inference_mode():
        confidence, best = network(torch.from_numpy(pixels)[None]).softmax(1)[0].max(0)
    return {"label": model.classes[best], "confidence": float(confidence)}


uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), log_level="error")
