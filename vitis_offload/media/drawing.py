"""Draws a result's rows on a frame."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from vitis_offload.media.frames import as_frame
from vitis_offload.media.images import opencv

# Neighbours differ in hue and in lightness. The first eight are COCO's person and its vehicles.
_PALETTE = (
    "2979ff ffd600 ff3d3d 00e676 d05cff ff9100 18ffff ff80c0 a1e02c 8d5524 00897b c5b3ff b71c6c fff3b0 3f3fb5 9e9e9e"
)
_COLOURS = [tuple(bytes.fromhex(colour)[::-1]) for colour in _PALETTE.split()]
_PIXELS_PER_LINE_WIDTH = 400
_MASK_OPACITY, _IN_VIEW = 0.45, 0.5
# Between COCO's 17 points of a person: the face, the trunk, the left limbs and the right.
_LIMBS = {
    (0, 230, 255): ((3, 1), (1, 0), (0, 2), (2, 4)),
    (255, 255, 255): ((5, 6), (6, 12), (12, 11), (11, 5)),
    (118, 230, 0): ((5, 7), (7, 9), (11, 13), (13, 15)),
    (0, 145, 255): ((6, 8), (8, 10), (12, 14), (14, 16)),
}
_PERSON_POINTS = 17
Colour = tuple[int, ...]


class _Canvas:
    def __init__(self, frame: object) -> None:
        self.cv2, self.pixels = opencv(), as_frame(frame).copy()
        self.thickness = max(1, round(max(self.pixels.shape) / _PIXELS_PER_LINE_WIDTH))
        self._labelled: list[tuple[int, ...]] = []

    def tint(self, mask: np.ndarray, box: np.ndarray, colour: Colour) -> None:
        x0, y0, x1, y1 = box.astype(int)
        window = slice(y0, y1 + 1), slice(x0, x1 + 1)
        part = self.pixels[window]
        tinted = self.cv2.addWeighted(part, 1 - _MASK_OPACITY, np.full_like(part, colour), _MASK_OPACITY, 0)
        np.copyto(part, tinted, where=mask[window][:, :, None])

    def outline(self, corners: np.ndarray, colour: Colour) -> None:
        self.cv2.polylines(
            self.pixels, [corners.round().astype(np.int32)], True, colour, self.thickness, self.cv2.LINE_AA
        )

    def points(self, points: np.ndarray, colour: Colour) -> None:
        cv2, places, seen = (
            self.cv2,
            [tuple(x) for x in points[:, :2].round().astype(int).tolist()],
            points[:, 2] > _IN_VIEW,
        )
        for shade, limbs in _LIMBS.items() if len(points) == _PERSON_POINTS else ():
            for a, b in (limb for limb in limbs if seen[list(limb)].all()):
                cv2.line(self.pixels, places[a], places[b], shade, self.thickness, cv2.LINE_AA)
        for at in np.flatnonzero(seen):
            cv2.circle(self.pixels, places[at], self.thickness + 2, (255, 255, 255), cv2.FILLED, cv2.LINE_AA)
            cv2.circle(self.pixels, places[at], self.thickness + 1, colour, cv2.FILLED, cv2.LINE_AA)

    def _free_place(self, box: np.ndarray, width: int, height: int) -> tuple[int, ...] | None:
        """At one of the box's corners, outside or inside, where no better box has its label."""
        (x0, y0, x1, y1), (rows, columns) = box.round().astype(int).tolist(), self.pixels.shape[:2]
        for x, y in ((x, y) for y in (y0 - height, y0, y1 - height, y1, y0 + height) for x in (x0, x1 - width)):
            left, top = max(0, min(x, columns - width)), max(0, min(y, rows - height))
            if not any(a < left + width and left < c and b < top + height and top < d for a, b, c, d in self._labelled):
                self._labelled.append((left, top, left + width, top + height))
                return self._labelled[-1]
        return None

    def label(self, text: str, box: np.ndarray, colour: Colour) -> None:
        cv2, size, weight = self.cv2, max(0.4, self.thickness / 4), max(1, self.thickness // 2)
        (width, height), below = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, size, weight)
        if place := self._free_place(box, width + 2, height + below + 2):
            left, top, right, bottom = place
            ink = (0, 0, 0) if np.dot(colour, (0.114, 0.587, 0.299)) > 140 else (255, 255, 255)
            cv2.rectangle(self.pixels, (left, top), (right - 1, bottom - 1), colour, cv2.FILLED)
            start = left + 1, top + height + 1
            cv2.putText(self.pixels, text, start, cv2.FONT_HERSHEY_SIMPLEX, size, ink, weight, cv2.LINE_AA)


def captioned(frame: object, text: str) -> np.ndarray:
    canvas = _Canvas(frame)
    if text:
        canvas.label(text, np.zeros(4), _COLOURS[0])
    return canvas.pixels


def drawn(frame: object, rows: Mapping[str, Any]) -> np.ndarray:
    """A class keeps its colour from frame to frame; with tracks, each object does."""
    canvas, boxes = _Canvas(frame), rows["boxes"]
    colours = [_COLOURS[index % len(_COLOURS)] for index in rows.get("ids", rows["classes"])]
    worst_first = range(len(boxes))[::-1]  # so that the best end up on top
    for at in worst_first if "masks" in rows else ():
        canvas.tint(rows["masks"][at], boxes[at], colours[at])
    for at in worst_first:
        upright = boxes[at].take([[0, 1], [2, 1], [2, 3], [0, 3]])
        canvas.outline(rows["corners"][at] if "corners" in rows else upright, colours[at])
        if "keypoints" in rows:
            canvas.points(rows["keypoints"][at], colours[at])
    for at, box in enumerate(boxes):
        track = f"#{rows['ids'][at]} " if "ids" in rows else ""
        canvas.label(f"{track}{rows['names'][at]} {rows['scores'][at]:.2f}", box, colours[at])
    return canvas.pixels
