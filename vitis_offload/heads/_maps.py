"""For heads whose models give each scale's raw values, and leave all decoding to the caller."""

from __future__ import annotations

import abc
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from vitis_offload.bundle.detection import Detection, Field, Grid
from vitis_offload.heads import STRIDES, Columns, Head, Shapes

_ROUNDING = 1e-3
_QUIET = 0.2  # a trained detector scores less in most cells
_FACE_POINTS = (5, 2)


class Sheet(NamedTuple):
    """The values that one output has for each cell of one scale."""

    output: int
    stride: int
    width: int  # of all of a cell's anchors together
    cell_step: int
    value_step: int
    first: int = 0  # its first cell, among the output's
    anchor_pixels: int = 0  # from one anchor to the next, if each has a map of its own

    @property
    def whole(self) -> Field:
        return self.field(0, self.width)

    def field(self, channel: int, count: int) -> Field:
        anchor, channel = divmod(channel, self.cell_step) if self.anchor_pixels else (0, channel)
        pixel = self.first + anchor * self.anchor_pixels
        return Field(self.output, pixel, channel, count, self.cell_step, self.value_step)


Scales = dict[int, list[Sheet]]  # by stride, the finest first


def _places(field: Field, cells: int) -> np.ndarray:
    pixels, channels = field.pixel + np.arange(cells), field.channel + np.arange(field.count)
    return pixels[:, None] * field.cell_step + channels * field.value_step


def _are_shares(values: np.ndarray | None) -> bool:
    return values is None or bool(values.min() >= -_ROUNDING and values.max() <= 1 + _ROUNDING)


class MapsHead(Head):
    row_anchors: tuple[int, ...] = ()  # how many rows a cell may have, if outputs of (rows, values) are read
    takes_maps = True  # outputs with an axis each for rows and columns
    logit_fields: tuple[str, ...] = ("objectness", "scores")

    @abc.abstractmethod
    def fields(self, sheets: list[Sheet], scales: Scales) -> Sequence[dict[str, Any]]:
        """For each of a scale's anchors, the members of its grid. Empty if the sheets are not this family's."""

    def sides(self, stride: int) -> tuple[int, ...]:
        return tuple(math.ceil(side / stride) for side in self.size)

    def _as_map(self, output: int, shape: tuple[int, ...], axis: int) -> list[Sheet]:
        """Its rows and columns start at that axis, counted from the end. What is around them are channels."""
        before, sides, after = math.prod(shape[:axis]), shape[axis:][:2], math.prod(shape[axis:][2:])
        stride, cells = next((x for x in STRIDES if self.sides(x) == sides), 0), math.prod(sides)
        if not stride or len(shape) not in (4, 5) or shape[0] != 1:
            return []
        if after == 1:
            return [Sheet(output, stride, before, 1, cells)]
        has_anchor_axis = len(shape) == 5 and before > 1
        return [Sheet(output, stride, before * after, after, 1, 0, cells * (before > 1))] * (
            before == 1 or has_anchor_axis
        )

    def _as_rows(self, output: int, shape: tuple[int, ...], anchors: int) -> list[Sheet]:
        """It may hold several scales, one after another."""
        if len(shape) < 2 or shape[:-2] not in ((), (1,)):
            return []
        strides, width = self.strides_for(shape[-2] / anchors), anchors * shape[-1]
        return [Sheet(output, x, width, width, 1, self.cell_count(strides[:at])) for at, x in enumerate(strides)]

    def _layouts(self, shapes: Shapes) -> Iterator[Scales]:
        """Each way in which all of the outputs can be read."""
        ways = [(self._as_map, axis) for axis in (-2, -3, -4) if self.takes_maps]
        for read, setting in ways + [(self._as_rows, anchors) for anchors in self.row_anchors]:
            if all(parts := [read(at, shape, setting) for at, shape in enumerate(shapes)]):
                sheets = [sheet for part in parts for sheet in part]
                yield {x: [y for y in sheets if y.stride == x] for x in sorted({sheet.stride for sheet in sheets})}

    def maps(self, shapes: Shapes) -> list[Grid]:
        """Empty if outputs of these shapes are not this family's."""
        for scales in self._layouts(shapes):
            members, grids = {stride: self.fields(sheets, scales) for stride, sheets in scales.items()}, list[Grid]()
            for stride, own in ((stride, own) for stride, each in members.items() for own in each):
                (rows, columns), both, first = self.sides(stride), (stride, stride), sum(x.cells for x in grids)
                usual: dict[str, Any] = {"anchor": both, "objectness": None, "first_row": first, "row_step": 1}
                grids.append(Grid(rows, columns, both, **usual | own))
            if all(members.values()) and len({(x.box.count, x.scores.count, not x.extra) for x in grids}) == 1:
                return grids
        return []

    def class_count(self, shapes: Shapes) -> int | None:
        return next((grid.scores.count for grid in self.maps(shapes)), None)

    def columns(self, outputs: Sequence[np.ndarray]) -> Columns:
        grids = self.maps([y.shape for y in outputs])

        def joined(name: str) -> Any:
            fields = [(field, grid.cells) for grid in grids if (field := getattr(grid, name))]
            return np.vstack([outputs[x.output].take(_places(x, cells)) for x, cells in fields]) if fields else None

        return Columns(*map(joined, Columns._fields))

    def is_squashed(self, outputs: Sequence[np.ndarray]) -> bool:
        """Whether the model ends with its sigmoids."""
        return _are_shares(self.columns(outputs).scores)

    def objection(self, outputs: Sequence[np.ndarray]) -> str:
        if any(y.dtype.kind != "f" for y in outputs):
            return "they are not all floats"
        columns = self.columns(outputs)._asdict()
        found = {name: _are_shares(columns[name]) for name in self.logit_fields if columns[name] is not None}
        if len(set(found.values())) > 1:
            having, lacking = (" and ".join(name for name in found if found[name] == had) for had in (True, False))
            return f"there is a sigmoid on its {having}, and none on its {lacking}"
        return ""

    def described(self, outputs: Sequence[np.ndarray]) -> Detection:
        squashed = self.is_squashed(outputs)
        maps = [replace(grid, squashed=squashed) for grid in self.maps([y.shape for y in outputs])]
        extra, shape = ("keypoints", _FACE_POINTS) if maps[0].extra else ("", ())
        return replace(super().described(outputs), maps=maps, extra=extra, extra_shape=shape)

    def logits(self, outputs: Sequence[np.ndarray]) -> dict[int, np.ndarray]:
        masks = {at: np.zeros(y.shape, bool) for at, y in enumerate(outputs)}
        for grid in () if self.is_squashed(outputs) else self.maps([y.shape for y in outputs]):
            for field in filter(None, (getattr(grid, name) for name in self.logit_fields)):
                masks[field.output].put(_places(field, grid.cells), True)
        return masks

    def is_likely(self, outputs: Sequence[np.ndarray]) -> bool:
        """A pyramid of features has such shapes too. Its values are those of no scores, trained or not."""
        grids, (box, objectness, scores, _) = self.maps([y.shape for y in outputs]), self.columns(outputs)
        if len({grid.stride for grid in grids}) < 2 or (
            box.min() >= 0 and not _are_shares(scores) and scores.min() >= 0
        ):
            return False
        best = np.median(scores[:, self.background :].max(1) if objectness is None else objectness)
        is_quiet = best < (_QUIET if _are_shares(scores) else math.log(_QUIET))
        return bool(is_quiet or any(y.shape[1] % 8 and y.shape[-1] % 8 for y in outputs) or len(outputs[0].shape) < 4)


def by_width(sheets: list[Sheet], *widths: int) -> list[Sheet]:
    """The sheets, the narrowest first, if they have just these widths."""
    ordered = sorted(sheets, key=lambda sheet: sheet.width)
    return ordered if tuple(sheet.width for sheet in ordered) == widths else []


def face_fields(sheets: list[Sheet], anchors: int, classes: int) -> list[dict[str, Any]]:
    """From a sheet of scores, one of boxes and perhaps one of points."""
    counts = {"scores": classes, "box": 4, "extra": math.prod(_FACE_POINTS)}
    widths = [anchors * count for count in counts.values()]
    found = list(zip(counts.items(), by_width(sheets, *widths) or by_width(sheets, *widths[:2])))
    return [{name: x.field(at * count, count) for (name, count), x in found} for at in range(anchors) if found]
