"""Ultralytics' YOLO11n-cls at 32 pixels, exported to OpenVINO. Its weights are random, which costs the same time."""

from protocol import play


def prepare(scratch):
    from ultralytics import YOLO

    for batch in (1, 256):
        YOLO("yolo11n-cls.yaml").save(file := scratch / f"classifier{batch}.pt")
        YOLO(file).export(format="openvino", imgsz=32, batch=batch, dynamic=batch > 1)


def load(scratch, alone):
    from PIL import Image
    from ultralytics import YOLO

    model = YOLO(scratch / f"classifier{1 if alone else 256}_openvino_model", task="classify")

    def answer(files):
        if not alone:
            (listed := scratch / "listed.txt").write_text("\n".join(files))
        source = Image.open(files[0]) if alone else listed
        return [own.probs.top1 for own in model.predict(source, imgsz=32, batch=256, stream=True, verbose=False)]

    return answer


play(load, prepare)
