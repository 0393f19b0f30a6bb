"""The main car's box from any Hugging Face object detector."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
import transformers

from curbside.errors import ModelError
from curbside.images.decode import decode, read_file
from curbside.listings.geometry import VEHICLES, main_box
from curbside.models.pretrained import load_pretrained

_SHORT_SIDE = 320  # the main car is large, and needs a fraction of the resolution that small objects do
_LEAST_SCORE = 0.5


class Detector:
    def __init__(self, folder: Path, bfloat16: bool = False) -> None:
        self._network = load_pretrained(transformers.AutoModelForObjectDetection, folder, use_safetensors=True)
        self._processor = load_pretrained(transformers.AutoImageProcessor, folder)
        self._bfloat16 = bfloat16
        labels = self._network.config.id2label
        self._vehicles = torch.tensor([index for index, name in labels.items() if name.lower() in VEHICLES])
        if not len(self._vehicles):
            raise ModelError(f"The detector in {folder} has none of the classes {', '.join(sorted(VEHICLES))}.")

    def main_cars(self, paths: Sequence[str]) -> Iterator[np.ndarray]:
        """For each photo, the box as shares of it and then the score; NaN where there is no car."""
        return map(self._main_car, paths)

    @torch.inference_mode()
    def _main_car(self, path: str) -> np.ndarray:
        # One at a time: padding to a batch's largest photo would make a box depend on its company.
        image = decode(read_file(path), _SHORT_SIDE).image
        flexible = self._processor.size.get("shortest_edge")
        size = {"size": {"shortest_edge": _SHORT_SIDE, "longest_edge": 2 * _SHORT_SIDE}} if flexible else {}
        with torch.autocast("cpu", torch.bfloat16, enabled=self._bfloat16):
            outputs = self._network(**self._processor(image, return_tensors="pt", **size))
        outputs.logits, outputs.pred_boxes = outputs.logits.float(), outputs.pred_boxes.float()
        found = self._processor.post_process_object_detection(outputs, _LEAST_SCORE)[0]
        cars = torch.isin(found["labels"], self._vehicles)
        boxes, scores = found["boxes"][cars].clamp(0, 1).numpy(), found["scores"][cars].numpy()
        return np.append(boxes[best := main_box(boxes, scores)], scores[best]) if len(boxes) else np.full(5, np.nan)
