"""A data set as a COCO JSON file."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from vitis_offload.data.class_names import coco_categories, read_json
from vitis_offload.data.truth import Labelled, ModelClasses, Photo, Truth, box_around
from vitis_offload.errors import OffloadError, malformed
from vitis_offload.media.images import read_image

_NAMES_TRIED = 50
_OVERHANG, _RARELY = 1.02, 0.05  # how far a box may pass its photo's edge, and what share of them may go further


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


def _outline(annotation: Any) -> Any:
    """Run lengths, or the polygons that have an area, or None."""
    outline = annotation.get("segmentation") or []
    if isinstance(outline, dict):
        return {"size": [int(side) for side in outline["size"]], "counts": outline["counts"]}
    polygons = outline if all(isinstance(part, list) for part in outline) else [outline]
    return tuple(tuple(map(float, polygon)) for polygon in polygons if len(polygon) >= 6) or None


def _box(annotation: Any, outline: Any, where: str) -> tuple[float, ...]:
    if annotation.get("bbox"):
        box = tuple(map(float, annotation["bbox"]))
    elif isinstance(outline, tuple):
        box = box_around(outline)
    else:
        raise OffloadError(f"{where} has neither a bbox nor a polygon.")
    if len(box) != 4 or not all(map(math.isfinite, box)) or min(box[2:]) < 0:
        raise OffloadError(f"{where} has the bbox {list(box)}. It must be x, y, width and height, in pixels.")
    return box


def _labelled(annotation: Any, category: int, points: int, where: str) -> Labelled:
    outline, keypoints = _outline(annotation), tuple(map(float, annotation.get("keypoints") or ()))
    if points and len(keypoints) not in (0, 3 * points):
        raise OffloadError(f"{where} has {len(keypoints) / 3:g} keypoints, and the model's objects have {points}.")
    crowd, area = bool(int(annotation.get("iscrowd") or 0)), float(annotation.get("area") or 0) or None
    return Labelled(category, _box(annotation, outline, where), crowd, outline, keypoints, area)


def _are_corners(photos: Sequence[Photo]) -> bool:
    """All the boxes could be, and as widths and heights some would leave their photo or belie their own area."""
    boxes = [(photo, x) for photo in photos for x in photo.objects]
    if not all(x.box[0] <= x.box[2] and x.box[1] <= x.box[3] for _, x in boxes):
        return False
    sizes = {photo.path: photo.size or read_image(photo.path).shape[:2] for photo in photos if photo.objects}

    def is_telling(photo: Photo, labelled: Labelled) -> bool:
        (x0, y0, x1, y1), (rows, columns) = labelled.box, sizes[photo.path]
        as_corners = (x1 - x0) * (y1 - y0)
        by_area = as_corners < 0.9 * x1 * y1 and math.isclose(labelled.area or -1, as_corners, rel_tol=1e-4)
        return by_area or max(x1 / columns, y1 / rows) <= _OVERHANG < max((x0 + x1) / columns, (y0 + y1) / rows)

    return sum(is_telling(*box) for box in boxes) > _RARELY * len(boxes)


def _classes(data: Any, model: ModelClasses, path: Path, truth: Truth) -> dict[str, int]:
    """The model's class for each category id. Ids have gaps, so it is their order that counts."""
    ids, names = zip(*coco_categories(data, path, len(model.real)))
    used = {str(annotation["category_id"]) for annotation in data["annotations"]}
    classes = model.matched(
        names, {at for at, category in enumerate(ids) if str(category) in used}, path, truth.warnings
    )
    truth.category_ids = {index: ids[at] for at, index in classes.items()}
    truth.names = {index: names[at] for at, index in classes.items()}
    return {str(ids[at]): index for at, index in classes.items()}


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
            index = classes[str(annotation["category_id"])]
            objects[str(annotation["image_id"])].append(_labelled(annotation, index, model.points, where))
        if 0 < max((max(x.box) for found in objects.values() for x in found), default=0) <= 1:
            raise OffloadError(f"The boxes in {path} are fractions. COCO's are in pixels.")
        folder = folder or _photo_folder(path, [image["file_name"] for image in data["images"]])
        for image in data["images"]:
            size = int(image.get("height") or 0), int(image.get("width") or 0)
            if file := _file(folder, image["file_name"]):
                truth.photos.append(Photo(file, image["id"], objects[str(image["id"])], size if all(size) else None))
    if not truth.photos:
        raise OffloadError(f"None of the photos of {path} are in {folder}.")
    if _are_corners(truth.photos):
        raise OffloadError(f"The boxes in {path} are corners. COCO's are x, y, width and height: convert them.")
    if missing := len(objects) - len(truth.photos):
        truth.warnings.append(f"{missing} of the photos of {path} are not in {folder}, and were left out.")
    return truth
