"""Mean average precision, by pycocotools, from what was found in the form of COCO's results file."""

from __future__ import annotations

import contextlib
import io
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from vitis_offload.bundle.reports import ClassScores, Evaluated, Figures
from vitis_offload.data.class_names import read_json
from vitis_offload.data.truth import Truth
from vitis_offload.errors import OffloadError, malformed
from vitis_offload.media.images import read_image
from vitis_offload.scoring.intervals import subsets, with_losses
from vitis_offload.scoring.shapes import BOXES, ROTATED, Boxes, Size

_SAME_PROPORTIONS = 0.02
_ALL_OF_THEM = 1 << 30
Entries = list[dict[str, Any]]


def _indexed(annotations: Entries, sizes: Sequence[Size], classes: Sequence[int]) -> Any:
    from pycocotools.coco import COCO

    coco = COCO()
    coco.dataset = {
        "images": [{"id": index, "height": rows, "width": columns} for index, (rows, columns) in enumerate(sizes)],
        "categories": [{"id": index} for index in classes],
        # Ids start at 1, since pycocotools takes a match with 0 for no match.
        "annotations": [{"area": 1, **x, "id": number} for number, x in enumerate(annotations, 1)],
    }
    coco.createIndex()
    return coco


def _scorable(shapes: Sequence[Boxes], truth: Truth) -> list[Boxes]:
    """Those that the labels have. Data with boxes alone still scores a segmenter's boxes."""
    objects, kept = [(photo, x) for photo in truth.photos for x in photo.objects if not x.crowd], []
    for shape in shapes:
        lacking = [photo for photo, labelled in objects if not shape.is_labelled(labelled)]
        if lacking and (len(lacking) < len(objects) or shape is ROTATED):
            raise OffloadError(
                f"{len(lacking)} of the {len(objects)} labelled objects have no {shape.name}, such as one in "
                f"{lacking[0].path}. This model is scored on those, so every object needs them."
            )
        truth.warnings += [f"The labels have no {shape.name}, so only the boxes are scored."] * bool(lacking)
        kept += [] if lacking else [shape]
    return kept


class ObjectScorer:
    """`shapes` are what the model finds. `results` has a results file's entries for "int8", and perhaps "float"."""

    def __init__(self, truth: Truth, shapes: Sequence[Boxes] = (BOXES,)) -> None:
        self.truth, self.shapes = truth, _scorable(shapes, truth)
        self.results: dict[str, Entries] = {}
        self._saved = list({shape.key: shape for shape in (BOXES, *self.shapes)}.values())
        self._photos = {photo.path: photo for photo in truth.photos}
        self._sizes: dict[Path, Size] = {}  # that the labels were made for, of the photos that were read

    def add(self, column: str, path: Path, frame_size: Size, found: Any) -> None:
        photo, ids = self._photos[path], self.truth.category_ids
        size = self._sizes[path] = tuple(photo.size or frame_size)
        factors = np.divide(size, frame_size)[::-1]
        if abs(factors[1] / factors[0] - 1) > _SAME_PROPORTIONS:
            raise OffloadError(
                f"{path} has {frame_size[0]} rows and {frame_size[1]} columns, once turned upright, and its labels "
                f"are for {size[0]} and {size[1]}."
            )
        keys = [shape.key for shape in self._saved]
        shapes = (shape.of_results(getattr(found, shape.field), factors, size) for shape in self._saved)
        self.results.setdefault(column, []).extend(
            {"image_id": photo.id, "category_id": ids[index], "score": score, **dict(zip(keys, values))}
            for index, score, *values in zip(found.classes.tolist(), found.scores.tolist(), *shapes)
            if index in ids
        )

    def load(self, path: Path) -> int:
        """In place of `add`: what a board wrote. Returns how many photos that covers."""
        photos = {str(photo.id): photo for photo in self.truth.photos}
        categories = {str(category): category for category in self.truth.category_ids.values()}
        self._sizes = {photo.path: photo.size or read_image(photo.path).shape[:2] for photo in self.truth.photos}
        self.results = {"int8": []}
        with malformed(str(path), "It must be a COCO results file, as `offload eval --save-results` writes."):
            for entry in read_json(path):
                photo, category = photos.get(str(entry["image_id"])), categories.get(str(entry["category_id"]))
                if photo is None or category is None:
                    raise OffloadError(f"{path} was made for other data: it has {entry!s:.200}, whose ids this lacks.")
                shapes = {shape.key: shape.read(entry[shape.key]) for shape in self._saved}
                ids = {"image_id": photo.id, "category_id": category}
                self.results["int8"].append({**ids, "score": float(entry["score"]), **shapes})
        return len(self._sizes)

    def _precisions(self, shape: Boxes, results: Entries, classes: Sequence[int]) -> np.ndarray:
        """In percent, by subset of the photos, class, and overlap from 0.5 to 0.95. NaN if there is nothing to find."""
        from pycocotools.cocoeval import COCOeval

        photos, sizes = [self._photos[path] for path in self._sizes], list(self._sizes.values())
        with malformed("The file of labels"):
            labelled = [
                {"image_id": at, "category_id": x.category, "iscrowd": int(x.crowd), **shape.of_label(x, photo, size)}
                for at, (photo, size) in enumerate(zip(photos, sizes))
                for x in photo.objects
            ]
        numbers = {photo.id: number for number, photo in enumerate(photos)}
        indexes = {category: index for index, category in self.truth.category_ids.items()}
        found = [{**x, "image_id": numbers[x["image_id"]], "category_id": indexes[x["category_id"]]} for x in results]
        with contextlib.redirect_stdout(io.StringIO()):
            judge = COCOeval(*(_indexed(side, sizes, classes) for side in (labelled, found)), shape.coco_type)
            # COCO counts only so many of a class in a photo, and YOLO all.
            judge.params.maxDets = [_ALL_OF_THEM] if photos[0].in_fractions else judge.params.maxDets[-1:]
            judge.params.areaRng = judge.params.areaRng[:1]
            shape.adapt(judge, self.truth)
            judge.evaluate()
            by_photo, precisions = judge.evalImgs, []  # class by class
            for kept in subsets(len(photos))[: None if "float" in self.results else 1]:
                judge.evalImgs = [x if keeps else None for x, keeps in zip(by_photo, itertools.cycle(kept))]
                judge.accumulate()
                precisions.append(judge.eval["precision"][..., 0, 0].mean(1).T)
        return np.where(np.less(precisions, 0), np.nan, np.multiply(precisions, 100))

    def _figures(self, precisions: Mapping[Boxes, np.ndarray], rows: slice, subset: int = 0) -> Figures:
        figures: Figures = {}
        for shape, by_class in ((shape, each[subset]) for shape, each in precisions.items()):
            if len(scored := by_class[rows][~np.isnan(by_class[rows, 0])]):
                figures |= {shape.figure: float(scored.mean()), f"{shape.figure}50": float(scored[:, 0].mean())}
        return figures

    def scores(self, names: Sequence[str]) -> Evaluated:
        counts = Counter(x.category for path in self._sizes for x in self._photos[path].objects if not x.crowd)
        if not (classes := sorted(counts)):
            raise OffloadError("The labels hold no objects, so there is no precision to average.")
        columns = {
            column: {shape: self._precisions(shape, results, classes) for shape in self.shapes}
            for column, results in self.results.items()
        }
        rows = []
        for at, index in enumerate(classes):
            name = names[index] if names else self.truth.names.get(index, str(index))
            figures = {column: self._figures(found, slice(at, at + 1)) for column, found in columns.items()}
            rows.append(cast(ClassScores, {"index": index, "name": name, "objects": counts[index], **figures}))
        means = {
            column: [self._figures(found, slice(None), subset) for subset in range(len(found[self.shapes[0]]))]
            for column, found in columns.items()
        }
        return {**with_losses(means), "classes": rows}
