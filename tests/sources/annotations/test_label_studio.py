import csv
import io
import json

import pytest

from exports import BUS, CAR, HEIGHT, WIDTH, notes_of, objects_of, write
from pictures import column, listed, put


def choice(*values, control="kind"):
    return {"from_name": control, "type": "choices", "value": {"choices": list(values)}}


def rectangle(name, x1, y1, x2, y2, **extra):
    edges = {"x": x1 / WIDTH, "y": y1 / HEIGHT, "width": (x2 - x1) / WIDTH, "height": (y2 - y1) / HEIGHT}
    value = {key: 100 * share for key, share in edges.items()} | {"rectanglelabels": [name], **extra}
    return {"id": name, "from_name": "tag", "original_width": WIDTH, "original_height": HEIGHT, "value": value}


def export(folder, kind, answers):
    """Write an export in which each photo has a list of results from each annotator."""
    put(folder / "photos", *answers)
    tasks, records = [], []
    for number, (name, annotations) in enumerate(answers.items(), 1):
        data = {"image": f"/data/upload/3/0a1b2c3d-{name}"}
        tasks.append({"id": number, "data": data, "annotations": [{"result": results} for results in annotations]})
        for annotator, results in enumerate(annotations or [[]]):
            record = data | {"id": number, "annotator": annotator, "annotation_id": len(records)}
            for result in results:
                value = result["value"] | {key: result[key] for key in result if key.startswith("original")}
                if "choices" in value:
                    record[result["from_name"]] = value if len(value["choices"]) > 1 else value["choices"][0]
                else:
                    record.setdefault(result["from_name"], []).append(value)
            records.append(record)
    if kind != "csv":
        return write(folder, {"export.json": json.dumps(tasks if kind == "json" else records)}) / "export.json"
    text = io.StringIO()
    writer = csv.DictWriter(text, sorted({name for record in records for name in record}))
    writer.writeheader()
    writer.writerows({k: v if isinstance(v, str) else json.dumps(v) for k, v in record.items()} for record in records)
    return write(folder, {"export.csv": text.getvalue()}) / "export.csv"


KINDS = pytest.mark.parametrize("kind", ["json", "json-min", "csv"])


@KINDS
def test_choices_are_decided_by_a_majority(kind, tmp_path):
    car, bus = [choice("car")], [choice("bus")]
    answers = {
        "a.jpg": [car],
        "b.jpg": [bus, bus, car],
        "c.jpg": [car, bus],
        "d.jpg": [],
        "e.jpg": [[choice("a", "b")]],
    }
    file = export(tmp_path, kind, answers)
    expected = {"a.jpg": ["car"], "b.jpg": ["bus"], "c.jpg": [], "d.jpg": [], "e.jpg": []}
    assert objects_of(file, tmp_path / "photos") == objects_of(tmp_path, tmp_path / "photos") == expected
    assert "disagree about 1 photo" in notes_of(file)
    assert column(listed(file).files, "field:kind", tmp_path / "photos")["e.jpg"] == "a|b"


@KINDS
def test_regions_are_in_percent_and_turn_about_their_corner(kind, tmp_path):
    car, bus = rectangle(*CAR), rectangle(*BUS)
    polygon = {"from_name": "outline", "value": {"points": [[12.5, 25], [50, 30], [20, 50]], "polygonlabels": ["car"]}}
    answers = {
        "a.jpg": [[car, bus, choice("day", control="light")]],
        "b.jpg": [[rectangle("car", 48, 16, 64, 52, rotation=90)]],
        "c.jpg": [[polygon]],
        "d.jpg": [[car], [bus]],
        "e.jpg": [[rectangle("bus", 1, 1, 9, 9)], [bus]],
    }
    file = export(tmp_path, kind, answers)
    expected = {"a.jpg": [CAR, BUS], "b.jpg": [CAR], "c.jpg": [CAR], "d.jpg": [], "e.jpg": [BUS]}
    assert objects_of(file, tmp_path / "photos") == expected
    assert column(listed(file).files, "field:light", tmp_path / "photos")["a.jpg"] == "day"


@KINDS
def test_a_taxonomy_keeps_its_levels(kind, tmp_path):
    file = export(tmp_path, kind, {"a.jpg": [[{"from_name": "model", "value": {"taxonomy": [["Audi", "A4"]]}}]]})
    assert objects_of(file, tmp_path / "photos") == {"a.jpg": ["Audi/A4"]}


def test_cancelled_annotations_ground_truth_and_predictions(tmp_path):
    car, bus = ({"result": [choice(name, control="label")]} for name in ("car", "bus"))
    tasks = {
        "a.jpg": {"annotations": [car | {"was_cancelled": True}, bus], "predictions": [car]},
        "b.jpg": {"annotations": [car, car, bus | {"ground_truth": True}], "predictions": [17]},
        "c.jpg": {"annotations": [], "predictions": [car]},
        "d.jpg": {"annotations": [car | {"was_cancelled": True}]},
    }
    text = json.dumps([task | {"data": {"image": name, "label": "old"}} for name, task in tasks.items()])
    file = write(put(tmp_path, *tasks), {"export.json": text}) / "export.json"
    assert objects_of(file, tmp_path) == {"a.jpg": ["bus"], "b.jpg": ["bus"], "c.jpg": ["car"], "d.jpg": []}
    assert listed(file).files["field:label_source"].to_list() == [None, None, "model", None]
