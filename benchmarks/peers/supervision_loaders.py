"""Time one of supervision's loaders. Usage: supervision_loaders.py FORMAT FOLDER

Prints the seconds, the CPU seconds and the number of boxes, after a first load that isn't timed.
"""

import sys
import time

from supervision import DetectionDataset

format, folder = sys.argv[1:]
LOADERS = {
    "yolo": lambda: DetectionDataset.from_yolo(f"{folder}/images", f"{folder}/labels", f"{folder}/data.yaml"),
    "voc": lambda: DetectionDataset.from_pascal_voc(f"{folder}/images", f"{folder}/annotations"),
    "coco": lambda: DetectionDataset.from_coco(f"{folder}/images", f"{folder}/instances.json"),
}
LOADERS[format]()
started, cpu_started = time.perf_counter(), time.process_time()
dataset = LOADERS[format]()
print(time.perf_counter() - started, time.process_time() - cpu_started, sum(map(len, dataset.annotations.values())))
