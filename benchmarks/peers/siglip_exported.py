"""The plain probe's network exported to OpenVINO, with a photo on each core."""

from concurrent.futures import ThreadPoolExecutor
from threading import local

from protocol import openvino, play


def prepare(scratch):
    import torch
    from transformers import SiglipVisionModel

    network = SiglipVisionModel.from_pretrained("google/siglip-base-patch16-224", return_dict=False).eval()
    torch.onnx.export(network, torch.zeros(1, 3, 224, 224), scratch / "siglip.onnx", dynamo=False)


def load(scratch, alone):
    import numpy as np
    from PIL import Image, ImageOps

    network, own = openvino(scratch / "siglip.onnx", "LATENCY" if alone else "THROUGHPUT"), local()
    pool = ThreadPoolExecutor(
        network.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS"),
        initializer=lambda: setattr(own, "request", network.create_infer_request()),
    )
    network(np.zeros((1, 3, 224, 224), np.float32))

    def classify(file):
        photo = ImageOps.exif_transpose(Image.open(file)).convert("RGB").resize((224, 224))
        return int(own.request.infer(np.asarray(photo, np.float32).transpose(2, 0, 1)[None] / 127.5 - 1)[1].argmax())

    return lambda files: list(pool.map(classify, files))


play(load, prepare)
