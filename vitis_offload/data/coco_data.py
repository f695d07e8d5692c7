"""A data set as a COCO JSON file."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from vitis_offload.data.class_names import coco_categories, read_json
from vitis_offload.data.truth import Labelled, ModelClasses, Photo, Truth
from vitis_offload.errors import OffloadError, malformed

_NAMES_TRIED = 50


def _file(folder: Path, written: str) -> Path | None:
    name = PurePosixPath(written.replace("\\", "/"))
    return next((path for path in (folder / name, folder / name.name) if path.is_file()), None)


def _photo_folder(path: Path, names: Sequence[str]) -> Path:
    """The file does not say where its photos are, so look where data sets keep them."""
    here = path.absolute().parent
    roots = [here, here.parent] if here.name.lower().startswith(("annotation", "label")) else [here]
    folders = [*roots, *(x for root in roots for pattern in ("*", "images/*") for x in sorted(root.glob(pattern)))]
    tried = names[:: len(names) // _NAMES_TRIED + 1]
    holding = {folder: {_file(folder, name) for name in tried} - {None} for folder in filter(Path.is_dir, folders)}
    most = max(map(len, holding.values()))
    # Two folders that lead to the same files are no choice.
    best = list({frozenset(files): folder for folder, files in holding.items() if len(files) == most}.values())
    best = [folder for folder in best if folder.name in path.stem] or best
    if not most or len(best) > 1:
        problem = f"could be those in {best[0]} or in {best[1]}" if most else "are not beside it"
        raise OffloadError(f"The photos of {path}, such as {names[0]}, {problem}. Name their folder with --images.")
    return best[0]


def _box(annotation: Any, where: str) -> tuple[float, ...]:
    if annotation.get("bbox"):
        box = tuple(map(float, annotation["bbox"]))
    elif isinstance(polygons := annotation.get("segmentation"), list) and polygons:
        xs, ys = ([float(value) for polygon in polygons for value in polygon[axis::2]] for axis in (0, 1))
        box = min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)
    else:
        raise OffloadError(f"{where} has neither a bbox nor a polygon.")
    if len(box) != 4 or not all(map(math.isfinite, box)) or min(box[2:]) < 0:
        raise OffloadError(f"{where} has the bbox {list(box)}. It must be x, y, width and height, in pixels.")
    return box


def _classes(data: Any, model: ModelClasses, path: Path, truth: Truth) -> dict[str, int]:
    """The model's class for each category id. Ids have gaps, so it is their order that counts."""
    ids, names = zip(*coco_categories(data, path, len(model.real)))
    if len(ids) != len(model.by_position(len(ids))) and None in model.by_name(names):
        raise OffloadError(
            f"{path} has {len(ids)} categories and the model {len(model.real)} classes, so they can be matched only "
            f"by name, and the model has no {names[model.by_name(names).index(None)]!r}. Build it with --labels."
        )
    classes = model.matched(names, path, truth.warnings)
    truth.category_ids, truth.names = dict(zip(classes, ids)), dict(zip(classes, names))
    return {str(category): index for category, index in zip(ids, classes)}


def from_coco(path: Path, model: ModelClasses, folder: Path | None) -> Truth:
    data, truth = read_json(path), Truth([], {})
    if not isinstance(data, dict) or not data.get("images") or "annotations" not in data:
        raise OffloadError(f"{path} is not a COCO file of labels, which has images, annotations and categories.")
    with malformed(str(path)):
        classes = _classes(data, model, path, truth)
        objects: dict[str, list[Labelled]] = {str(image["id"]): [] for image in data["images"]}
        if len(objects) < len(data["images"]):
            raise OffloadError(f"{path} gives two of its images the same id.")
        for number, annotation in enumerate(data["annotations"], 1):
            where = f"{path}: annotation {annotation.get('id', f'number {number}')}"
            for key, known in (("image_id", objects), ("category_id", classes)):
                if str(annotation[key]) not in known:
                    raise OffloadError(f"{where} has the {key} {annotation[key]!r}, which the file does not list.")
            index, crowd = classes[str(annotation["category_id"])], bool(int(annotation.get("iscrowd") or 0))
            objects[str(annotation["image_id"])].append(Labelled(index, _box(annotation, where), crowd))
        if 0 < max((max(x.box) for found in objects.values() for x in found), default=0) <= 1:
            raise OffloadError(f"The boxes in {path} are fractions. COCO's are in pixels.")
        folder = folder or _photo_folder(path, [image["file_name"] for image in data["images"]])
        for image in data["images"]:
            size = int(image.get("height") or 0), int(image.get("width") or 0)
            if file := _file(folder, image["file_name"]):
                truth.photos.append(Photo(file, image["id"], objects[str(image["id"])], size if all(size) else None))
    if not truth.photos:
        raise OffloadError(f"None of the photos of {path} are in {folder}.")
    if missing := len(objects) - len(truth.photos):
        truth.warnings.append(f"{missing} of the photos of {path} are not in {folder}, and were left out.")
    return truth
