"""Writers of small exports in the formats of annotation tools. An object is (class, x1, y1, x2, y2) in pixels."""

import json

import polars as pl

from curbside.sources.photo_table import BOX_COLUMNS, IS_USED

from pictures import listed

WIDTH, HEIGHT = 96, 64  # This is the size of the photos that `put` saves.
CAR, BUS = ("car", 12, 16, 48, 32), ("bus", 48, 8, 96, 56)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def yolo_text(objects, names=("car", "bus"), size=(WIDTH, HEIGHT)):
    w, h = size
    return "".join(
        f"{names.index(name)} {(x1 + x2) / 2 / w} {(y1 + y2) / 2 / h} {(x2 - x1) / w} {(y2 - y1) / h}\n"
        for name, x1, y1, x2, y2 in objects
    )


def voc_text(objects, filename="", size=(WIDTH, HEIGHT)):
    box = (
        "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
    )
    head = "<filename>{}</filename><size><width>{}</width><height>{}</height></size>".format(filename, *size)
    return f"<annotation>{head}{''.join(box.format(*item) for item in objects)}</annotation>"


def coco_text(photos, size=(WIDTH, HEIGHT), **extra):
    ids = {"car": 7, "bus": 3}
    images = [{"id": n, "file_name": name, "width": size[0], "height": size[1]} for n, name in enumerate(photos)]
    annotations = [
        {"image_id": n, "category_id": ids[name], "bbox": [x1, y1, x2 - x1, y2 - y1], **extra}
        for n, objects in enumerate(photos.values())
        for name, x1, y1, x2, y2 in objects
    ]
    categories = [{"id": number, "name": name} for name, number in ids.items()]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


def objects_of(source, under, **settings):
    """Map each used photo's path below a folder to its objects, with their boxes in whole pixels."""
    files = listed(source, **settings).files.filter(IS_USED)
    files = files if "field:label" in files.columns else files.with_columns(pl.lit(None).alias("field:label"))
    photos = {}
    for path, label, *box in files.select("path", "field:label", *BOX_COLUMNS).iter_rows():
        objects = photos.setdefault(path.removeprefix(f"{under}/"), [])
        if box[0] is not None:
            scale = (WIDTH, HEIGHT) * 2 if max(box) <= 1.5 else (1,) * 4
            objects.append((label, *(round(edge * side) for edge, side in zip(box, scale, strict=True))))
        elif label:
            objects.append(label)
    return photos


def splits_of(source, under, **settings):
    files = listed(source, **settings).files.filter(IS_USED)
    return {path.removeprefix(f"{under}/"): split for path, split in files.select("path", "given_split").iter_rows()}


def notes_of(source, **settings):
    return " ".join(listed(source, **settings).notes)
