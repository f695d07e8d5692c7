"""YOLO's label files: on each line a class, then a box's centre and size, perhaps with keypoints, or a polygon.

All are fractions of the photo. A rotated box is a polygon of four points.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from vitis_offload.data.truth import Labelled, box_around
from vitis_offload.errors import OffloadError
from vitis_offload.files import read_text

_OVERHANG = 0.1  # labelling tools let a shape reach a little past the photo's edge


def _numbers(line: str) -> list[float]:
    """A comma is a decimal point if spaces or semicolons already part the line into enough values."""
    cells = re.split(r",?[\s;]+", line.replace('"', "").strip(" \t,;"))
    return [float(cell.replace(",", ".")) for cell in (cells if len(cells) >= 5 else ",".join(cells).split(","))]


def _keypoints(values: Sequence[float], points: int) -> tuple[float, ...]:
    """x, y and whether it is labelled, for each. Where the file gives only x and y, a negative one means not."""
    if len(values) not in (0, 2 * points, 3 * points):
        raise OffloadError(f"has {len(values)} values after the box, where {points} keypoints have 2 or 3 each")
    step = len(values) // points or 1
    rows = [values[at : at + step] for at in range(0, len(values), step)]
    rows = [(x, y, rest[0] if rest else float(min(x, y) >= 0)) for x, y, *rest in rows]
    _check_fractions([value for x, y, labelled in rows if labelled for value in (x, y)])
    return tuple(value for row in rows for value in row)


def _check_fractions(values: Sequence[float]) -> None:
    if not all(-_OVERHANG <= value <= 1 + _OVERHANG for value in values):
        raise OffloadError("has coordinates outside 0 to 1. They must be fractions of the photo's size, not pixels")


def _labelled(line: str, classes: int, points: int) -> Labelled:
    try:
        number, *values = _numbers(line)
    except ValueError:
        raise OffloadError("is not a class number followed by coordinates") from None
    values, keypoints = (values[:4], _keypoints(values[4:], points)) if points else (values, ())
    if len(values) < 4 or len(values) % 2:
        raise OffloadError(
            f"has {len(values)} values after the class, where a box has 4 and a polygon 2 for each point"
        )
    if not number.is_integer() or not 0 <= number < classes:
        raise OffloadError(f"has the class {number:g}, and the classes are 0 to {classes - 1}")
    _check_fractions(values)
    if len(values) > 4:
        return Labelled(int(number), box_around([values]), outline=(tuple(values),))
    x, y, width, height = values
    if min(width, height) < 0:
        raise OffloadError("has a negative size")
    return Labelled(int(number), (x - width / 2, y - height / 2, width, height), keypoints=keypoints)


def read_labels(path: Path, classes: int, points: int = 0) -> list[Labelled]:
    """`classes` is how many there are, and `points` how many keypoints follow a box.

    A repeated line counts once, as it does in training.
    """
    found = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        content = line.partition("#")[0]
        try:
            found += [_labelled(content, classes, points)] if content.strip(' \t,;"\xa0') else []
        except OffloadError as error:
            raise OffloadError(f"{path}, line {number}, {error}: {line.strip()[:80]!r}.") from None
    return list(dict.fromkeys(found))
