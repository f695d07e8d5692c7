"""What is scored of an object: its box, its mask, its keypoints or its rotated box, each in the form that COCO has."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from vitis_offload.data.truth import Labelled, Photo, Truth
from vitis_offload.errors import OffloadError
from vitis_offload.media.images import opencv, stretched
from vitis_offload.scoring import run_lengths

Size = tuple[int, ...]
_PERSON_POINTS = 17
_SHARE_OF_BOX = 0.53  # that Ultralytics takes an object to fill, where the labels give no area
_FAR_AWAY = 1e9
_CELL = 4  # the side of a cell of YOLO's masks, in the input's pixels


def _unit(photo: Photo, size: Size) -> np.ndarray:
    """From the labels' x and y to pixels."""
    return np.array(size[::-1] if photo.in_fractions else (1, 1), float)


def _scaled(values: Any, factors: np.ndarray) -> list[float]:
    return (np.reshape(values, (-1, 2)) * factors).ravel().tolist()


class Boxes:
    field, key = "boxes", "bbox"  # in a result, and in a results file
    name, figure, coco_type = "boxes", "map", "bbox"

    def is_labelled(self, labelled: Labelled) -> bool:
        return True

    def of_results(self, rows: Any, factors: np.ndarray, size: Size) -> Iterable[Any]:
        """`factors` lead from the frame's x and y to those of the labels, which were made for `size`."""
        return (np.hstack([rows[:, :2], rows[:, 2:] - rows[:, :2]]) * np.tile(factors, 2)).round(3).tolist()

    def read(self, value: Any) -> Any:
        x, y, width, height = map(float, value)
        return [x, y, width, height]

    def of_label(self, labelled: Labelled, photo: Photo, size: Size) -> dict[str, Any]:
        box = _scaled(labelled.box, _unit(photo, size))
        return {"bbox": box, "area": box[2] * box[3]}

    def adapt(self, judge: Any, truth: Truth) -> None:
        """Sets up pycocotools' COCOeval."""


class Masks(Boxes):
    field, key = "masks", "segmentation"
    name, figure, coco_type = "outlines", "mask_map", "segm"

    def is_labelled(self, labelled: Labelled) -> bool:
        return labelled.outline is not None

    def of_results(self, rows: Any, factors: np.ndarray, size: Size) -> Iterable[Any]:
        return [run_lengths.encoded(mask if mask.shape == size else stretched(mask, size)) for mask in rows]

    def read(self, value: Any) -> Any:
        return run_lengths.checked(value)

    def of_label(self, labelled: Labelled, photo: Photo, size: Size) -> dict[str, Any]:
        x, y, width, height = labelled.box
        outline = labelled.outline or [[x, y, x + width, y, x + width, y + height, x, y + height]]  # for a crowd
        if isinstance(outline, Mapping):
            outline = run_lengths.checked(outline)
            if tuple(outline["size"]) != size:
                raise OffloadError(
                    f"A mask of {photo.path} has the size {outline['size']}, and the photo {list(size)}."
                )
        else:
            outline = [_scaled(polygon, _unit(photo, size)) for polygon in outline]
        return {**super().of_label(labelled, photo, size), self.key: outline}


class CoarseMasks(Masks):
    """As `yolo val` compares them: on the model's own grid of cells, where small objects cover large ones."""

    figure = "yolo_mask_map"

    def __init__(self, input_size: Size) -> None:
        self.input_size = input_size

    def _placed(self, size: Size) -> tuple[np.ndarray, np.ndarray]:
        """The scale and the shift of a centred letterbox, down and across."""
        inner = np.rint(np.multiply(size, np.divide(self.input_size, size).min()))
        return inner / size, (self.input_size - inner) // 2

    def _sampled(self, mask: np.ndarray, box: Sequence[float]) -> np.ndarray:
        """A cell counts if its top left corner is in the box, and has the value at its middle."""
        places, inside = [], []
        for side, scale, shift, start, length in zip(
            self.input_size, *self._placed(mask.shape), box[1::-1], box[:1:-1]
        ):
            corners = (np.arange(0, side, _CELL) - shift) / scale
            inside.append((corners >= start) & (corners < start + length))
            places.append((corners + _CELL / 2 / scale).astype(int))
        return mask.take(places[0], 0, mode="clip").take(places[1], 1, mode="clip") * np.outer(*inside) > 0

    def _drawn(self, polygons: Sequence[Sequence[float]], size: Size) -> np.ndarray:
        cv2, (scale, shift), canvas = opencv(), self._placed(size), np.zeros(self.input_size, np.uint8)
        cv2.fillPoly(
            canvas, [(np.reshape(x, (-1, 2)) * scale[::-1] + shift[::-1]).astype(np.int32) for x in polygons], 1
        )
        return cv2.resize(canvas, None, fx=1 / _CELL, fy=1 / _CELL) > 0

    def adapt(self, judge: Any, truth: Truth) -> None:
        from pycocotools.mask import decode

        for found in judge.cocoDt.anns.values():
            found[self.key] = run_lengths.encoded(self._sampled(decode(found[self.key]), found["bbox"]))
        for photo, objects in judge.cocoGt.imgToAnns.items():
            size = judge.cocoGt.imgs[photo]["height"], judge.cocoGt.imgs[photo]["width"]
            masks, covered = [self._drawn(labelled[self.key], size) for labelled in objects], np.False_
            for mask, labelled in sorted(zip(masks, objects), key=lambda pair: pair[0].sum()):
                labelled[self.key], covered = run_lengths.encoded(mask & ~covered), covered | mask


class Keypoints(Boxes):
    field, key = "keypoints", "keypoints"
    name, figure, coco_type = "keypoints", "keypoint_map", "keypoints"

    def is_labelled(self, labelled: Labelled) -> bool:
        return bool(labelled.keypoints)

    def of_results(self, rows: Any, factors: np.ndarray, size: Size) -> Iterable[Any]:
        return [points.ravel().tolist() for points in (rows * [*factors, 1]).round(3)]

    def read(self, value: Any) -> Any:
        return np.array(value, float).reshape(-1, 3).ravel().tolist()

    def of_label(self, labelled: Labelled, photo: Photo, size: Size) -> dict[str, Any]:
        box, points = super().of_label(labelled, photo, size), np.reshape(labelled.keypoints, (-1, 3))
        points = points * [*_unit(photo, size), 1]
        if photo.in_fractions and not points[:, 2].any():  # COCO ignores such an object; to YOLO it is always missed
            points = np.full_like(points, _FAR_AWAY)
        area, count = labelled.area or _SHARE_OF_BOX * box["area"], int(np.count_nonzero(points[:, 2]))
        return {**box, "area": area, self.key: points.ravel().tolist(), "num_keypoints": count}

    def adapt(self, judge: Any, truth: Truth) -> None:
        count = max(len(labelled.keypoints) for photo in truth.photos for labelled in photo.objects) // 3
        for annotation in judge.cocoGt.anns.values():
            annotation[self.key] = annotation[self.key] or [0] * (3 * count)
        if any(len(found[self.key]) != 3 * count for found in judge.cocoDt.anns.values()):
            raise OffloadError(f"The labels have {count} keypoints for each object, and the results do not.")
        if truth.point_spreads or count != _PERSON_POINTS:
            judge.params.kpt_oks_sigmas = np.array(truth.point_spreads or [1 / count] * count)


def _as_gaussians(corners: Sequence[Sequence[float]]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the covariance of the points inside each rectangle."""
    points = np.reshape(corners, (-1, 4, 2))
    sides = points[:, 1:3] - points[:, :2]
    return points.mean(1), sides.swapaxes(1, 2) @ sides / 12 + 1e-6 * np.eye(2)


def rotated_overlaps(first: Sequence[Sequence[float]], second: Sequence[Sequence[float]]) -> np.ndarray:
    """ProbIoU (Murrugarra-Llerena et al., 2024), which `yolo val` scores by: 1 less the Hellinger distance."""
    (means, spreads), (other_means, other_spreads) = _as_gaussians(first), _as_gaussians(second)
    apart, joint = means[:, None] - other_means, (spreads[:, None] + other_spreads) / 2
    shapes = np.linalg.det(joint) / np.sqrt(np.outer(np.linalg.det(spreads), np.linalg.det(other_spreads)))
    distances = np.einsum("abi,abij,abj->ab", apart, np.linalg.inv(joint), apart) / 8 + np.log(shapes) / 2
    return 1 - np.sqrt(-np.expm1(-np.maximum(distances, 0)))


class RotatedBoxes(Boxes):
    field, key = "corners", "poly"
    name, figure = "corners", "map"

    def is_labelled(self, labelled: Labelled) -> bool:
        return isinstance(labelled.outline, tuple)

    def of_results(self, rows: Any, factors: np.ndarray, size: Size) -> Iterable[Any]:
        return (rows * factors).reshape(-1, 8).round(3).tolist()

    def read(self, value: Any) -> Any:
        return np.array(value, float).reshape(8).tolist()

    def of_label(self, labelled: Labelled, photo: Photo, size: Size) -> dict[str, Any]:
        x, y, width, height = labelled.box
        outline = (
            labelled.outline
            if self.is_labelled(labelled)
            else [[x, y, x + width, y, x, y + height, x + width, y + height]]
        )
        points = np.concatenate(outline).reshape(-1, 2) * _unit(photo, size)
        corners = opencv().boxPoints(opencv().minAreaRect(points.astype(np.float32)))
        return {**super().of_label(labelled, photo, size), self.key: corners.ravel().tolist()}

    def adapt(self, judge: Any, truth: Truth) -> None:
        def overlaps(photo: int, category: int) -> Any:
            found = sorted(judge._dts[photo, category], key=lambda x: -x["score"])[: judge.params.maxDets[-1]]
            labelled = judge._gts[photo, category]
            return rotated_overlaps(*([x[self.key] for x in side] for side in (found, labelled)))

        judge.computeIoU = overlaps


BOXES, ROTATED = Boxes(), RotatedBoxes()


def shapes_of(extra: str, truth: Truth, input_size: Size) -> list[Boxes]:
    """For a detector that gives `extra` beside its boxes."""
    masks = [Masks(), CoarseMasks(input_size)] if truth.photos[0].in_fractions else [Masks()]
    shapes: dict[str, list[Boxes]] = {"masks": [BOXES, *masks], "keypoints": [BOXES, Keypoints()], "angle": [ROTATED]}
    return shapes.get(extra, [BOXES])
