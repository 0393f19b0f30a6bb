"""Triage as it is usually done: YOLO11n at 640 pixels for the box, then two MobileNetV3 at 224, in batches of 8.

Usage: yolo_and_two_cnns.py FOLDER. Prints the number of photos. The weights are random, which costs the same time.
"""

import os
import sys
from pathlib import Path


def main(folder):
    os.environ["YOLO_OFFLINE"] = "true"
    import cv2
    import numpy as np
    import torch
    from torchvision.models import mobilenet_v3_large
    from ultralytics import YOLO

    detector, classifiers = YOLO("yolo11n.yaml"), [mobilenet_v3_large(num_classes=n).eval() for n in (2, 8)]
    paths = sorted(folder.rglob("*.jpg"))
    for start in range(0, len(paths), 8):
        photos = [cv2.imread(str(path)) for path in paths[start : start + 8]]
        detector.predict(photos, imgsz=640, verbose=False)
        pixels = torch.from_numpy(np.stack([cv2.resize(photo, (224, 224)) for photo in photos]))
        with torch.inference_mode():
            for classifier in classifiers:
                classifier(pixels.permute(0, 3, 1, 2) / 255)
    print(len(paths))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
