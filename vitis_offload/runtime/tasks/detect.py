"""Boxes around objects: a list and a drawing of them, and mean average precision."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from vitis_offload.bundle.reports import Evaluated
from vitis_offload.data.datasets import Dataset
from vitis_offload.data.objects import read_truth
from vitis_offload.data.samples import Sample
from vitis_offload.data.truth import ModelClasses, Photo, Truth
from vitis_offload.errors import OffloadError
from vitis_offload.measure import scoring
from vitis_offload.media.images import read_image
from vitis_offload.runtime.detection.detections import Detections
from vitis_offload.runtime.detection.detector import detections, head_of
from vitis_offload.runtime.detection.head import Head
from vitis_offload.runtime.detection.suppression import FOR_SCORING, Selection, overlaps
from vitis_offload.runtime.tasks.raw import Outputs, Task

_SURE, _LIKELY, _SAME_OBJECT = Selection(conf=0.3), Selection(conf=0.15), 0.5


class Detect(Task):
    name, picture_key, picture_ending = "detect", "picture", "_boxes.jpg"

    @cached_property
    def head(self) -> Head:
        return head_of(self.manifest)

    def result(self, outputs: Outputs, size: tuple[int, ...] | None, selection: Selection | None = None) -> Detections:
        selection = selection or self.selection
        return detections(self.manifest, self.head, self.head.candidates(outputs, selection.conf), selection, size)

    def show(self, result: Detections) -> tuple[Mapping[str, object], Sequence[str]]:
        boxes, scores = result.boxes.astype(float).round(2).tolist(), result.scores.astype(float).round(5).tolist()
        lines = [
            f"  {name:<16}{score:5.2f}  " + " ".join(f"{side:5.0f}" for side in box)
            for name, score, box in zip(result.names, scores, boxes)
        ]
        facts = {"boxes": boxes, "scores": scores, "classes": result.classes.tolist(), "names": result.names}
        return facts, lines or ["  nothing found"]

    def picture(self, result: Detections, frame: np.ndarray) -> np.ndarray:
        return result.draw(frame)

    def agreement(self, expected: Outputs, actual: Outputs) -> tuple[int, int]:
        """Each side's sure boxes should be among the other's likely ones. One threshold would count its flicker."""
        agreed = total = 0
        for one, other in ((expected, actual), (actual, expected)):
            sure, likely = self.result(one, None, _SURE), self.result(other, None, _LIKELY)
            same = (overlaps(sure.boxes, likely.boxes) > _SAME_OBJECT) & (sure.classes[:, None] == likely.classes)
            agreed, total = agreed + int(same.any(1).sum()), total + len(sure)
        return agreed, total

    def read_truth(self, path: Path, images: Path | None) -> Truth | None:
        assert self.manifest.detection is not None
        model = ModelClasses(self.manifest.detection.classes, self.head.background, self.manifest.classes)
        return read_truth(path, model, images)

    def open(self, path: Path, images: Path | None) -> Dataset:
        self.truth = self.read_truth(path, images)
        self.photos: dict[str, Photo] = {str(photo.path): photo for photo in self.truth.photos} if self.truth else {}
        self.sizes: dict[Path, tuple[int, ...]] = {}
        self.results: dict[str, list[scoring.Result]] = {}
        if self.truth:
            self.scored_as = "detection"
            return Dataset([photo.path for photo in self.photos.values()], warnings=self.truth.warnings)
        return Dataset(path, warnings=[f"{path} has no labels, so there is no mAP. Give a data.yaml or a COCO JSON."])

    def add(self, sample: Sample, outputs: Mapping[str, Outputs]) -> None:
        if self.truth and (size := sample.image_size):
            photo = self.photos[sample.name]
            self.sizes[photo.path] = photo.size or size
            for name, values in outputs.items():
                found = self.result(values, size, FOR_SCORING)
                self.results.setdefault(name, []).extend(scoring.results_for(found, photo, size, self.truth))

    def load_results(self, path: Path) -> None:
        """In place of running the model: the boxes that a board wrote."""
        if not self.truth:
            raise OffloadError("A results file is scored against labels, and --data has none.")
        self.results = {"int8": scoring.read_results(path, self.truth)}
        self.sizes = {photo.path: photo.size or read_image(photo.path).shape[:2] for photo in self.truth.photos}

    def scores(self) -> Evaluated:
        if not self.truth:
            return {}
        return scoring.evaluated(self.results, self.truth, self.sizes, self.manifest.classes)
