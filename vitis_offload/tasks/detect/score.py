"""Mean average precision."""

from __future__ import annotations

import importlib.util
import json
from collections.abc import Mapping
from pathlib import Path

from vitis_offload import heads
from vitis_offload.bundle.reports import Evaluated
from vitis_offload.data.datasets import Dataset
from vitis_offload.data.objects import read_truth
from vitis_offload.data.samples import Sample
from vitis_offload.data.truth import ModelClasses, Photo, Truth
from vitis_offload.errors import OffloadError
from vitis_offload.files import write_file
from vitis_offload.media.images import read_image
from vitis_offload.scoring import boxes
from vitis_offload.tasks.raw import score
from vitis_offload.tasks.raw.predict import Outputs
from vitis_offload.vision.detecting import Selection

_SURE, _LIKELY, _SAME_OBJECT = Selection(conf=0.3), Selection(conf=0.15), 0.5
_RESULTS_FROM_A_BOARD = Path("coco_results.json")


class Score(score.Score):
    options = Selection(conf=0.001, iou=0.65, most=100, every_class=True)

    def agreement(self, expected: Outputs, actual: Outputs) -> tuple[int, int]:
        """Each side's sure boxes should be among the other's likely ones. One threshold would count its flicker."""
        agreed = total = 0
        for one, other in ((expected, actual), (actual, expected)):
            sure, likely = self.task.decode(one, None, _SURE), self.task.decode(other, None, _LIKELY)
            same = (boxes.overlaps(sure.boxes, likely.boxes) > _SAME_OBJECT) & (sure.classes[:, None] == likely.classes)
            agreed, total = agreed + int(same.any(1).sum()), total + len(sure)
        return agreed, total

    def read_truth(self, path: Path, images: Path | None) -> Truth | None:
        detection = self.task.detection
        model = ModelClasses(detection.classes, heads.family(detection.head).background, self.manifest.classes)
        return read_truth(path, model, images)

    def open(self, path: Path, files: score.Files) -> Dataset:
        self.truth, self.saved = self.read_truth(path, files.images), files.save_results
        self.photos: dict[str, Photo] = {str(photo.path): photo for photo in self.truth.photos} if self.truth else {}
        self.sizes: dict[Path, tuple[int, ...]] = {}
        self.results: dict[str, list[boxes.Result]] = {}
        if not self.truth:
            return super().open(path, files)
        self.scored_as = "detection"
        return Dataset([photo.path for photo in self.photos.values()], warnings=self.truth.warnings)

    def read(self, path: Path) -> Dataset:
        return Dataset(path, warnings=[f"{path} has no labels, so there is no mAP. Give a data.yaml or a COCO JSON."])

    def add(self, sample: Sample, answers: Mapping[str, score.Answer]) -> None:
        if self.truth and sample.frame is not None:
            photo, size = self.photos[sample.name], sample.frame.shape[:2]
            self.sizes[photo.path] = photo.size or size
            for name, answer in answers.items():
                found = boxes.results_for(answer.result.fields, photo, size, self.truth)
                self.results.setdefault(name, []).extend(found)

    def load_results(self, path: Path) -> int:
        if not self.truth:
            raise OffloadError("A results file is scored against labels, and --data has none.")
        self.results = {"int8": boxes.read_results(path, self.truth)}
        self.sizes = {photo.path: photo.size or read_image(photo.path).shape[:2] for photo in self.truth.photos}
        return len(self.sizes)

    def scores(self) -> Evaluated:
        """A board has no pycocotools, so there the boxes are saved for the host to score."""
        if not self.truth:
            return {}
        can_score, result = importlib.util.find_spec("pycocotools"), Evaluated()
        if self.saved or not can_score:
            result["results_file"] = str(self.saved or _RESULTS_FROM_A_BOARD)
            write_file(Path(result["results_file"]), json.dumps(self.results["int8"]).encode())
        if can_score:
            result |= boxes.evaluated(self.results, self.truth, self.sizes, self.manifest.classes)
        return result
