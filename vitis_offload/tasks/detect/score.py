"""Mean average precision."""

from __future__ import annotations

import importlib.util
import json
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from vitis_offload import heads
from vitis_offload.bundle.reports import Evaluated
from vitis_offload.data.datasets import Dataset
from vitis_offload.data.objects import read_truth
from vitis_offload.data.samples import Sample
from vitis_offload.data.truth import ModelClasses
from vitis_offload.errors import OffloadError
from vitis_offload.files import unclaimed, write_file
from vitis_offload.media.preprocess import image_size
from vitis_offload.scoring import boxes
from vitis_offload.scoring.objects import ObjectScorer
from vitis_offload.scoring.shapes import shapes_of
from vitis_offload.tasks.detect.matching import matched
from vitis_offload.tasks.detect.predict import Task
from vitis_offload.tasks.raw import score
from vitis_offload.tasks.raw.predict import Outputs
from vitis_offload.vision.detecting import Selection

_SURE, _LIKELY, _SAME_OBJECT = Selection(conf=0.3), Selection(conf=0.15), 0.5
_RESULTS_FROM_A_BOARD = Path("coco_results.json")


class Score(score.Score):
    benefit_of_doubt = 3.0  # so that a few faint boxes, where the photos hold no others, fail no build
    faithful_decibels = math.inf  # an output's SQNR is that of its pixels, and says nothing of its scores
    scorer: ObjectScorer | None = None

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        own, self.least_match = task.detection.defaults, heads.family(task.detection.head).least_match
        reads_all = task.detection.maps or heads.family(task.detection.head).is_traced
        self.judged_outputs = len(self.manifest.outputs) if reads_all else 2
        least = 0.01 if task.detection.extra == "angle" else 0.001  # as `yolo val` has them
        self.options = task.options(conf=least, iou=own.scoring_iou, max_det=own.scoring_max_det, every_class=True)

    def match(self, expected: Outputs, actual: Outputs) -> np.ndarray:
        return matched(self.task, expected, actual)

    def agreement(self, expected: Outputs, actual: Outputs) -> tuple[int, int]:
        """Each side's sure boxes should be among the other's likely ones. One threshold would count its flicker."""
        agreed = total = 0
        for one, other in ((expected, actual), (actual, expected)):
            sure, likely = self.task.decode(one, None, _SURE), self.task.decode(other, None, _LIKELY)
            same = (boxes.overlaps(sure.boxes, likely.boxes) > _SAME_OBJECT) & (sure.classes[:, None] == likely.classes)
            agreed, total = agreed + int(same.any(1).sum()), total + len(sure)
        return agreed, total

    def open(self, path: Path, files: score.Files) -> Dataset:
        detection, extra = self.task.detection, self.task.detection.extra
        points = detection.extra_shape[0] if extra == "keypoints" else 0
        model = ModelClasses(detection.classes, heads.family(detection.head).background, self.manifest.classes, points)
        truth, self.saved = read_truth(path, model, files.images), files.save_results
        if not truth:
            return super().open(path, files)
        self.scorer = ObjectScorer(truth, shapes_of(extra, truth, image_size(self.manifest.inputs[0].shape)))
        self.scored_as = "detection"
        return Dataset([photo.path for photo in truth.photos], warnings=truth.warnings)

    def read(self, path: Path) -> Dataset:
        return Dataset(path, warnings=[f"{path} has no labels, so there is no mAP. Give a data.yaml or a COCO JSON."])

    def add(self, sample: Sample, answers: Mapping[str, score.Answer]) -> None:
        if self.scorer and sample.frame is not None:
            for name, answer in answers.items():
                self.scorer.add(name, Path(sample.name), sample.frame.shape[:2], answer.result)

    def load_results(self, path: Path) -> int:
        if not self.scorer:
            raise OffloadError("A results file is scored against labels, and --data has none.")
        return self.scorer.load(path)

    def scores(self) -> Evaluated:
        """A board has no pycocotools, so there the boxes are saved for the host to score."""
        if not self.scorer:
            return {}
        can_score, result = importlib.util.find_spec("pycocotools"), Evaluated()
        if self.saved or not can_score:
            result["results_file"] = str(self.saved or unclaimed(_RESULTS_FROM_A_BOARD))
            write_file(Path(result["results_file"]), json.dumps(self.scorer.results["int8"]).encode())
        if can_score:
            result |= self.scorer.scores(self.manifest.classes)
        return result
