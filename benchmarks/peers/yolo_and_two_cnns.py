"""Triage as it is usually done: YOLO11n at 640 pixels for the box, then two MobileNetV3 at 224, all in OpenVINO.

The weights are random, which costs the same time.
"""

from protocol import openvino, play


def prepare(scratch):
    import torch
    from torchvision.models import mobilenet_v3_large
    from ultralytics import YOLO

    YOLO("yolo11n.yaml").save(scratch / "detector.pt")
    YOLO(scratch / "detector.pt").export(format="openvino", imgsz=(480, 640))
    for classes in (2, 8):
        network = mobilenet_v3_large(num_classes=classes).eval()
        torch.onnx.export(network, torch.zeros(1, 3, 224, 224), scratch / f"mobilenet{classes}.onnx", dynamo=False)


def load(scratch, alone):
    import cv2
    import numpy as np
    from ultralytics import YOLO

    detector = YOLO(scratch / "detector_openvino_model", task="detect")
    classifiers = [openvino(scratch / f"mobilenet{classes}.onnx", "LATENCY") for classes in (2, 8)]

    def judge(file):
        photo = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_COLOR) if alone else cv2.imread(file)
        detector.predict(photo, imgsz=(480, 640), verbose=False)
        pixels = cv2.dnn.blobFromImage(photo, 1 / 255, (224, 224))
        return [int(classifier(pixels)[0].argmax()) for classifier in classifiers]

    return lambda files: list(map(judge, files))


play(load, prepare)
