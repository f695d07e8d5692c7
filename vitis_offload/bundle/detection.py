"""What a manifest says of a detector. docs/internals/manifest.md gives the meaning of each field."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from vitis_offload.bundle.cell_programs import CellProgram, read_program
from vitis_offload.bundle.checked import number, pair, shape_of, typed
from vitis_offload.choices import HEADS
from vitis_offload.dpu.program import Port

EXTRAS = ("", "masks", "keypoints", "angle")  # what a row has besides its box and scores, in the core's order
MOST_BOXES = 30_000


@dataclass(frozen=True)
class Field:
    """Cell i has `count` channels from `channel` on, at pixel `pixel + i * cell_step` of the last subgraph's `output`.

    In a map it is the model's own output, taken flat, and channel c is at `(pixel + i) * cell_step + c * value_step`.
    """

    output: int
    pixel: int
    channel: int
    count: int
    cell_step: int = 1
    value_step: int = 1


@dataclass(frozen=True)
class Grid:
    """One scale and one anchor. Cell i is row `first_row + i * row_step` of the model's output."""

    rows: int
    columns: int
    stride: tuple[float, ...]  # x, y
    anchor: tuple[float, ...]  # width, height
    first_row: int
    row_step: int
    box: Field
    objectness: Field | None
    scores: Field
    extra: Field | None = None
    variant: int = 0  # of the family's formulas
    squashed: bool = False  # its values have had their sigmoids, or their softmax
    reach: float = 2.0  # over how many cells a YOLOv5's centre may move

    @property
    def cells(self) -> int:
        return self.rows * self.columns


@dataclass(frozen=True)
class Defaults:
    """What `predict` takes unless it is told otherwise, and what `eval` takes. Format 2 had these for every model."""

    conf: float = 0.25
    iou: float = 0.45
    max_det: int = 300
    agnostic: bool = False
    scoring_iou: float = 0.65
    scoring_max_det: int = 100


@dataclass
class Detection:
    """The grids or the programs are there only if the build saw them give what the model's own CPU part gives."""

    head: str
    classes: int
    grids: list[Grid] = field(default_factory=list)
    bins: list[float] = field(default_factory=list)  # the distance of each of a side's bins, if not its index
    shifts: list[float] = field(default_factory=list)  # of the grids' columns and rows, if they are not evenly spaced
    extra: str = ""  # one of EXTRAS
    extra_shape: tuple[int, ...] = ()  # of a row's extra values: (coefficients,), (points, 2 or 3) or (1,)
    prototypes: Field | None = None  # of masks; there with the grids
    prototype_table: list[list[float]] = field(default_factory=list)  # by channel, what each int8 from -128 up is
    corners: bool = False  # this and the next two are about the model's own output
    boxes_in_fractions: bool = False
    points_in_fractions: bool = False
    defaults: Defaults = Defaults()
    maps: list[Grid] = field(default_factory=list)  # the grids in the model's own outputs, if it does not decode them
    programs: list[CellProgram] = field(default_factory=list)  # in place of grids, for a decoding of the model's own

    @property
    def reads_int8(self) -> bool:
        return bool(self.grids or self.programs)

    @property
    def extra_count(self) -> int:
        return math.prod(self.extra_shape) if self.extra else 0


def _field(data: Any, ports: Sequence[Port] | None, cells: int, least: int, most: int) -> Field:
    """Without ports it is a map's, which the vision core checks against the output that it lies in."""
    if ports is None:
        return Field(**{name: number(value, 0, 1 << 30) for name, value in data.items()})
    *pixels, channels = ports[number(data["output"])].shape
    count, step = number(data["count"], least, most), number(data.get("cell_step", 1), 1, 1 << 16)
    pixel = number(data["pixel"], 0, math.prod(pixels) - 1 - (cells - 1) * step)
    return Field(data["output"], pixel, number(data["channel"], 0, channels - count), count, step)


def _grid(data: Any, ports: Sequence[Port] | None, detection: Detection) -> Grid:
    rows, columns, extras = number(data["rows"], 1), number(data["columns"], 1), detection.extra_count

    def field_at(key: str, least: int, most: int) -> Field:
        return _field(data[key], ports, rows * columns, least, most)

    return Grid(
        rows,
        columns,
        pair(data["stride"]),
        pair(data["anchor"]),
        number(data["first_row"], 0, 1 << 30),
        number(data["row_step"], 0, 1 << 30),
        field_at("box", 4, 1 << 16),
        data["objectness"] and field_at("objectness", 1, 1),
        field_at("scores", detection.classes, detection.classes),
        field_at("extra", extras, extras) if extras else None,
        number(data.get("variant", 0), 0, 255),
        typed(data.get("squashed", False), bool),
        float(data.get("reach", 2)),
    )


def read_detection(data: Any, ports: Sequence[Port], names: int) -> Detection:
    """`ports` are the last subgraph's outputs. The keys after `grids` came with format 3."""
    found = Detection(
        HEADS[HEADS.index(data["head"])],
        number(data["classes"], 1, 1 << 24),
        bins=list(map(float, data.get("bins", []))),
        shifts=list(map(float, data.get("shifts", []))),
        extra=EXTRAS[EXTRAS.index(data.get("extra", ""))],
        extra_shape=shape_of(data.get("extra_shape", [])),
        corners=typed(data.get("corners", False), bool),
        boxes_in_fractions=typed(data.get("boxes_in_fractions", False), bool),
        points_in_fractions=typed(data.get("points_in_fractions", False), bool),
        defaults=Defaults(**data.get("defaults", {})),
    )
    if names not in (0, found.classes) or len(found.extra_shape) != {"": 0, "keypoints": 2}.get(found.extra, 1):
        raise ValueError("its list of classes, or the shape of its extra values, has the wrong size")
    number(found.extra_count, 0, 1 << 16)
    found.grids = [_grid(grid, ports, found) for grid in data["grids"]]
    found.maps = [_grid(grid, None, found) for grid in data.get("maps", [])]
    found.programs = [read_program(program) for program in data.get("programs", [])]
    if found.programs and not ports:
        raise ValueError("it has programs to decode with, and no subgraph")
    if found.grids and found.extra == "masks":
        found.prototypes = _field(data["prototypes"], ports, 1, found.extra_count, found.extra_count)
        found.prototype_table = [list(map(float, row)) for row in data["prototype_table"]]
        if list(map(len, found.prototype_table)) != [256] * found.extra_count:
            raise ValueError("its table for the prototypes has the wrong size")
    return found
