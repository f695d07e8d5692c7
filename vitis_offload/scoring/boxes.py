"""Mean average precision, by pycocotools, from boxes in the form of COCO's results file."""

from __future__ import annotations

import contextlib
import io
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, cast

import numpy as np

from vitis_offload.bundle.reports import ClassScores, Evaluated, Figures
from vitis_offload.data.class_names import read_json
from vitis_offload.data.truth import Photo, Truth
from vitis_offload.errors import OffloadError, malformed

_SAME_PROPORTIONS = 0.02


class Result(TypedDict):
    image_id: int | str
    category_id: int | str
    bbox: list[float]
    score: float


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The intersection over union of each pair. Boxes are rows of x0, y0, x1, y1."""
    (a_x0, a_y0, a_x1, a_y1), (b_x0, b_y0, b_x1, b_y1) = first.T[:, :, None], second.T[:, None]
    width = np.maximum(np.minimum(a_x1, b_x1) - np.maximum(a_x0, b_x0), 0)
    common = width * np.maximum(np.minimum(a_y1, b_y1) - np.maximum(a_y0, b_y0), 0)
    return common / np.maximum((a_x1 - a_x0) * (a_y1 - a_y0) + (b_x1 - b_x0) * (b_y1 - b_y0) - common, 1e-9)


def results_for(found: Mapping[str, Any], photo: Photo, size: tuple[int, ...], truth: Truth) -> list[Result]:
    """`size` is the photo's as it was read. Boxes are given for the size that it was labelled at."""
    down, across = np.divide(photo.size or size, size)
    if abs(down / across - 1) > _SAME_PROPORTIONS:
        raise OffloadError(
            f"{photo.path} has {size[0]} rows and {size[1]} columns, once turned upright, and its labels are for "
            f"{round(down * size[0])} and {round(across * size[1])}."
        )
    corners = found["boxes"]
    boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]) * ([across, down] * 2)
    return [
        {"image_id": photo.id, "category_id": truth.category_ids[index], "bbox": box, "score": score}
        for box, score, index in zip(boxes.round(3).tolist(), found["scores"].tolist(), found["classes"].tolist())
        if index in truth.category_ids
    ]


def read_results(path: Path, truth: Truth) -> list[Result]:
    photos = {str(photo.id): photo.id for photo in truth.photos}
    categories = {str(category): category for category in truth.category_ids.values()}
    results: list[Result] = []
    with malformed(str(path), "It must be a COCO results file, as `offload eval --save-results` writes."):
        for entry in read_json(path):
            photo, category = photos.get(str(entry["image_id"])), categories.get(str(entry["category_id"]))
            if photo is None or category is None:
                raise OffloadError(f"{path} was made for other data: it has {entry}, whose ids this data lacks.")
            x, y, width, height = map(float, entry["bbox"])
            box = [x, y, width, height]
            results.append({"image_id": photo, "category_id": category, "bbox": box, "score": float(entry["score"])})
    return results


def _indexed(annotations: Sequence[Mapping[str, Any]], photos: int, classes: Sequence[int]) -> Any:
    from pycocotools.coco import COCO

    coco = COCO()
    coco.dataset = {
        "images": [{"id": index} for index in range(photos)],
        "categories": [{"id": index} for index in classes],
        # Ids start at 1, since pycocotools takes a match with 0 for no match.
        "annotations": [{**x, "id": n, "area": x["bbox"][2] * x["bbox"][3]} for n, x in enumerate(annotations, 1)],
    }
    coco.createIndex()
    return coco


def _average_precisions(
    results: Sequence[Result], truth: Truth, sizes: Mapping[Path, tuple[int, ...]]
) -> dict[int, Figures]:
    """In percent, for each of the model's classes that has objects in the photos that `sizes` holds."""
    from pycocotools.cocoeval import COCOeval

    photos, labelled = [photo for photo in truth.photos if photo.path in sizes], []
    for number, photo in enumerate(photos):
        unit = sizes[photo.path][::-1] * 2 if photo.in_fractions else 1
        labelled += [
            {"image_id": number, "category_id": index, "bbox": np.multiply(box, unit).tolist(), "iscrowd": int(crowd)}
            for index, box, crowd, *_ in photo.objects
        ]
    numbers = {photo.id: number for number, photo in enumerate(photos)}
    classes = {category: index for index, category in truth.category_ids.items()}
    found = [{**x, "image_id": numbers[x["image_id"]], "category_id": classes[x["category_id"]]} for x in results]
    present = sorted({x.category for photo in photos for x in photo.objects if not x.crowd})
    if not present:
        raise OffloadError("The labels hold no objects, so there is no precision to average.")
    with contextlib.redirect_stdout(io.StringIO()):
        judge = COCOeval(*(_indexed(boxes, len(photos), present) for boxes in (labelled, found)), "bbox")
        judge.params.areaRng, judge.params.maxDets = judge.params.areaRng[:1], judge.params.maxDets[-1:]
        judge.evaluate()
        judge.accumulate()
    precision = 100 * judge.eval["precision"][..., 0, 0].mean(1)  # by overlap, from 0.5 to 0.95, and by class
    return {index: {"map": float(x.mean()), "map50": float(x[0])} for index, x in zip(present, precision.T)}


def evaluated(
    results: Mapping[str, Sequence[Result]], truth: Truth, sizes: Mapping[Path, tuple[int, ...]], names: Sequence[str]
) -> Evaluated:
    """`results` has "int8", and perhaps "float"."""
    scores = {column: _average_precisions(found, truth, sizes) for column, found in results.items()}
    counts = Counter(x.category for photo in truth.photos if photo.path in sizes for x in photo.objects if not x.crowd)
    means = {
        column: {key: float(np.mean([figures[key] for figures in by_class.values()])) for key in ("map", "map50")}
        for column, by_class in scores.items()
    }
    rows = []
    for index in scores["int8"]:
        name = names[index] if names else truth.names.get(index, str(index))
        figures = {column: by_class[index] for column, by_class in scores.items()}
        rows.append(cast(ClassScores, {"index": index, "name": name, "objects": counts[index], **figures}))
    return cast(Evaluated, {**means, "classes": rows})
