"""Time the loading of annotation formats beside supervision, and `add` for each format beside a CSV.

Usage: formats.py DATA [--photos 20000] [--supervision PYTHON] [--no-add]

The sets are hard links to GTSRB's photos, with their real boxes, so the temporary folder must be on DATA's disk.
Install opencv-python-headless beside supervision, which loads VOC more slowly without it.
"""

import argparse
import json
import os
import resource
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image
from scipy.io import savemat

from curbside.settings import Settings
from curbside.sources.read import read_source

from timing import CURBSIDE, PEERS, timed

CLASSES = [f"sign {number}" for number in range(43)]
EDGES = ["x1", "y1", "x2", "y2"]


def write_csv(folder, photos):
    rows = [[f"images/{photo['name']}", photo["label"], *(photo[edge] for edge in EDGES)] for photo in photos]
    pl.DataFrame(rows, ["path", "label", *EDGES], orient="row").write_csv(folder / "a.csv")
    return folder / "a.csv"


def write_yolo(folder, photos):
    (folder / "labels").mkdir()
    (folder / "data.yaml").write_text(f"train: images\nnames: {CLASSES}\n")
    for photo in photos:
        x1, y1, x2, y2 = (photo[edge] / photo[side] for edge, side in zip(EDGES, ["width", "height"] * 2, strict=True))
        line = f"{photo['sign']} {(x1 + x2) / 2:.6f} {(y1 + y2) / 2:.6f} {x2 - x1:.6f} {y2 - y1:.6f}\n"
        (folder / "labels" / photo["name"]).with_suffix(".txt").write_text(line)
    return folder


VOC = """<annotation>
    <folder>images</folder>
    <filename>{name}</filename>
    <size><width>{width}</width><height>{height}</height><depth>3</depth></size>
    <segmented>0</segmented>
    <object>
        <name>{label}</name><pose>Unspecified</pose><truncated>0</truncated><difficult>0</difficult>
        <bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox>
    </object>
</annotation>"""


def write_voc(folder, photos):
    (folder / "annotations").mkdir()
    for photo in photos:
        (folder / "annotations" / photo["name"]).with_suffix(".xml").write_text(VOC.format(**photo))
    return folder


def write_coco(folder, photos):
    images, annotations = [], []
    for number, photo in enumerate(photos):
        box = [photo["x1"], photo["y1"], photo["x2"] - photo["x1"], photo["y2"] - photo["y1"]]
        images.append({"id": number, "file_name": photo["name"], "width": photo["width"], "height": photo["height"]})
        annotation = {"id": number, "image_id": number, "category_id": photo["sign"], "bbox": box}
        annotations.append(annotation | {"area": box[2] * box[3], "iscrowd": 0, "segmentation": []})
    categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES)]
    coco = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "instances.json").write_text(json.dumps(coco))
    return folder


def write_cvat(folder, photos):
    box = '<box label="{label}" source="manual" occluded="0" xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>'
    image = '<image name="{name}" width="{width}" height="{height}">' + box + "</image>\n"
    images = "".join(image.format(**photo) for photo in photos)
    (folder / "annotations.xml").write_text(f"<annotations><version>1.1</version>{images}</annotations>")
    return folder


def write_label_studio(folder, photos):
    tasks = []
    for number, photo in enumerate(photos):
        width, height = photo["width"], photo["height"]
        x1, y1, x2, y2 = (100 * photo[edge] / side for edge, side in zip(EDGES, [width, height] * 2, strict=True))
        value = {"x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1, "rectanglelabels": [photo["label"]]}
        result = {"id": "a", "from_name": "label", "original_width": width, "original_height": height, "value": value}
        data = {"image": f"/data/upload/1/{number:08x}-{photo['name']}"}
        tasks.append({"id": number, "data": data, "annotations": [{"result": [result], "was_cancelled": False}]})
    (folder / "export.json").write_text(json.dumps(tasks))
    return folder / "export.json"


def write_stanford_cars(folder, photos):
    keys = ["relative_im_path", "class", *(f"bbox_{edge}" for edge in EDGES)]
    rows = [(f"images/{photo['name']}", photo["sign"] + 1, *(photo[edge] for edge in EDGES)) for photo in photos]
    variables = {
        "annotations": np.array(rows, [(key, object) for key in keys]),
        "class_names": np.array(CLASSES, object),
    }
    savemat(folder / "cars_annos.mat", variables, do_compression=True)
    return folder


WRITERS = {
    "csv": write_csv,
    "yolo": write_yolo,
    "voc": write_voc,
    "coco": write_coco,
    "cvat": write_cvat,
    "label-studio": write_label_studio,
    "stanford-cars": write_stanford_cars,
}


def describe_photos(data, count):
    """Return `count` photos' names, sizes and boxes. If GTSRB has too few, they recur under new names."""
    rows = pl.read_csv(data / "gtsrb/train.csv").head(count).to_dicts()
    for row in rows:
        row["path"], row["sign"] = data / "gtsrb" / row["path"], int(row["sign"])
        with Image.open(row["path"]) as image:
            row |= {"width": image.width, "height": image.height, "label": CLASSES[row["sign"]]}
    return [rows[number % len(rows)] | {"name": f"{number:06}.jpg"} for number in range(count)]


def time_loading(source):
    """Return the seconds, the CPU seconds and the number of boxes, after a first load that isn't timed."""
    read_source(source, Settings(), source)
    started, cpu_started = time.perf_counter(), time.process_time()
    files = read_source(source, Settings(), source).files
    return time.perf_counter() - started, time.process_time() - cpu_started, files["x1"].count()


def time_adding(source, workspace):
    """Return the seconds and the CPU seconds of `add` into a new workspace."""
    cpu_started = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    seconds = timed(CURBSIDE, "add", source, "-w", workspace).seconds
    return seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds gtsrb/")
    parser.add_argument("--photos", type=int, default=20_000)
    parser.add_argument("--supervision", metavar="PYTHON", help="the interpreter of an environment that has it")
    parser.add_argument("--no-add", action="store_true", help="time only the loading")
    arguments = parser.parse_args()
    photos, adding = describe_photos(arguments.data, arguments.photos), {}
    with tempfile.TemporaryDirectory() as scratch:
        for format, write in WRITERS.items():
            folder = Path(scratch, format)
            (folder / "images").mkdir(parents=True)
            for photo in photos:
                os.link(photo["path"], folder / "images" / photo["name"])
            source = write(folder, photos)
            seconds, cpu, boxes = time_loading(source)
            assert boxes == len(photos)
            print(f"{format}: loads in {seconds:.2f} s ({cpu:.2f} s of CPU)", flush=True)
            if arguments.supervision and format in ("yolo", "voc", "coco"):
                output = timed(arguments.supervision, PEERS / "supervision_loaders.py", format, folder).output
                peer_seconds, peer_cpu, peer_boxes = map(float, output.split())
                assert peer_boxes == boxes
                print(
                    f"  supervision: {peer_seconds:.2f} s, {peer_seconds / seconds:.1f}× ({peer_cpu / cpu:.1f}× by CPU)"
                )
            if not arguments.no_add:
                adding[format] = seconds, cpu = time_adding(source, folder / "workspace")
                csv_seconds, csv_cpu = adding["csv"]
                print(f"  add: {seconds:.1f} s, {seconds / csv_seconds:.2f}× a CSV's ({cpu / csv_cpu:.2f}× by CPU)")
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
