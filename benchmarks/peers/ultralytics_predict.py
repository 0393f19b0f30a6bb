"""YOLO11n-cls at 32 pixels on a folder, in batches of 256. Its weights are random, which costs the same time.

Usage: ultralytics_predict.py FOLDER. Prints the number of photos. Ultralytics is AGPL: give it its own environment.
"""

import os
import sys
from pathlib import Path


def main(folder):
    os.environ["YOLO_OFFLINE"] = "true"
    from ultralytics import YOLO
    from ultralytics.data.augment import classify_transforms
    from ultralytics.nn.tasks import ClassificationModel

    model = YOLO("yolo11n-cls.yaml")
    classifier = ClassificationModel("yolo11n-cls.yaml", nc=43, verbose=False)
    classifier.args, classifier.task, classifier.transforms = (model.model.args, "classify", classify_transforms(32))
    model.model = classifier
    print(len([result.probs.top1 for result in model.predict(folder, imgsz=32, batch=256, stream=True, verbose=False)]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
