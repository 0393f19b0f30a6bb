"""Finds the main car's box with any Hugging Face object detector."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from curbside.errors import ModelError
from curbside.images.decode import decode, read_file
from curbside.listings.geometry import VEHICLES, main_box_index
from curbside.models.device import torch_device
from curbside.models.device_choice import choose_device
from curbside.models.pretrained import load_pretrained
from curbside.parallel import map_in_threads

_SHORT_SIDE = 320  # The main car is large, so it needs a fraction of the resolution that small objects do.
_MIN_SCORE = 0.5


class Detector:
    """An object detector, loaded from a folder, that has at least one of the classes in `VEHICLES`."""

    def __init__(self, folder: Path, device: str = "auto", bfloat16: bool = False) -> None:
        self._device = torch_device(choose_device(device))
        network = load_pretrained(transformers.AutoModelForObjectDetection, folder, use_safetensors=True)
        self._network = network.to(self._device)
        self._processor = load_pretrained(transformers.AutoImageProcessor, folder)
        self._bfloat16 = bfloat16
        labels = self._network.config.id2label
        self._vehicles = torch.tensor([index for index, name in labels.items() if name.lower() in VEHICLES])
        if not len(self._vehicles):
            raise ModelError(f"The detector in {folder} has none of the classes {', '.join(sorted(VEHICLES))}.")

    def find_main_cars(self, paths: Iterable[str]) -> Iterator[np.ndarray]:
        """Yield each photo's main car: its box, in shares of the photo, and its score. All are NaN if there is none.

        Threads decode ahead. Photos aren't batched, because padding to the largest would make a box depend on others.
        """
        return map(self._detect, map_in_threads(self._prepare, paths))

    def _prepare(self, path: str) -> Any:
        image = decode(read_file(path), _SHORT_SIDE).image
        accepts_any_size = self._processor.size.get("shortest_edge")
        size = {"size": {"shortest_edge": _SHORT_SIDE, "longest_edge": 2 * _SHORT_SIDE}} if accepts_any_size else {}
        return self._processor(image, return_tensors="pt", **size)

    @torch.inference_mode()
    def _detect(self, inputs: Any) -> np.ndarray:
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bfloat16):
            outputs = self._network(**inputs.to(self._device))
        outputs.logits, outputs.pred_boxes = outputs.logits.float().cpu(), outputs.pred_boxes.float().cpu()
        detections = self._processor.post_process_object_detection(outputs, _MIN_SCORE)[0]
        is_vehicle = torch.isin(detections["labels"], self._vehicles)
        boxes, scores = detections["boxes"][is_vehicle].clamp(0, 1).numpy(), detections["scores"][is_vehicle].numpy()
        if not len(boxes):
            return np.full(5, np.nan)
        best = main_box_index(boxes, scores)
        return np.append(boxes[best], scores[best])
