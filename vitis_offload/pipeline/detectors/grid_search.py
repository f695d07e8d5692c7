"""Where a detector's boxes and scores lie in the DPU's outputs: change some int8 values, and see which rows change."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vitis_offload.bundle.detection import Detection, Field, Grid
from vitis_offload.bundle.manifest import port_map
from vitis_offload.dpu.program import Port
from vitis_offload.heads import Head
from vitis_offload.partitioning.partitioner import Partition
from vitis_offload.pipeline.detectors.gates import gated
from vitis_offload.pipeline.detectors.rounded_constants import fitted
from vitis_offload.pipeline.detectors.tracing import Untraceable, traced
from vitis_offload.pipeline.int8_route import Tail
from vitis_offload.vision.detecting import Decoder

_LARGEST_NUDGE, _MOST_CHANNELS_TRIED = 27, 1024
_SAME_ANCHOR = 0.01  # relative
_SCORE_TOLERANCE, _PIXEL_TOLERANCE, _SIZE_TOLERANCE = 1e-5, 0.02, 1e-4
_EXTRA_TOLERANCE = 2e-3
_PROTOTYPE_PIXELS = 6400  # of noise, among which every int8 comes many times


class _Probe:
    """Pixels are numbered through all the ports."""

    def __init__(self, head: Head, detection: Detection, ports: Sequence[Port], tail: Tail) -> None:
        self.head, self.detection, self.ports, self.tail = head, detection, ports, tail
        self.starts = np.cumsum([0, *(math.prod(port.shape[:-1]) for port in ports)])
        # At a real value of 1, a sigmoid or a softmax still moves, and a box of plain distances has a size.
        ones = [np.clip(np.rint((1 - offset) / step), -100, 100) for step, offset in map(port_map, ports)]
        self.calm = [np.full(port.shape, one, np.int8) for port, one in zip(ports, ones)]
        generator = np.random.default_rng(0)
        self._nudges = [2 * generator.integers(1, _LARGEST_NUDGE // 2 + 1, port.shape, np.int8) for port in ports]
        for nudges in self._nudges:  # a softmax of two would not notice if both moved alike
            nudges[..., ::2] -= 1
        self.stirred = [x + nudges[:, :1, :1] for x, nudges in zip(self.calm, self._nudges)]  # alike at every pixel
        self.at_rest = self._fields(self.calm)

    def _fields(self, outputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        """Those that the model's rows have. Of a rotated box only the size counts: its angle moves its centre."""
        columns, rotated = self.head.columns(self.tail(outputs)), self.detection.extra == "angle"
        return {
            name: x
            for name, x in columns._replace(box=columns.box[:, 2:] if rotated else columns.box)._asdict().items()
            if x is not None
        }

    def rows(self, outputs: list[np.ndarray], grids: Sequence[Grid] | None = None) -> np.ndarray:
        """What the vision core makes of these int8 values: through the CPU part, or else the grids or the programs."""
        decoder = Decoder(replace(self.detection, grids=list(grids or ())), self.head.size, self.ports)
        return decoder.rows(self.tail(outputs) if grids is None else outputs, len(self.at_rest["box"]))

    def _changed(self, masks: list[np.ndarray]) -> np.ndarray:
        """For each field: which rows change when the masked values do."""
        after = self._fields([x + d * mask for x, d, mask in zip(self.calm, self._nudges, masks)])
        return np.array([(x != after[name]).reshape(len(x), -1).any(1) for name, x in self.at_rest.items()])

    def pixels(self) -> np.ndarray:
        """The pixel that each field of each row comes from, found one bit at a time."""
        numbers = [
            np.arange(start, end).reshape(*port.shape[:-1], 1)
            for port, start, end in zip(self.ports, self.starts, self.starts[1:])
        ]
        bits = range(int(self.starts[-1]).bit_length())
        return np.sum([self._changed([n >> bit & 1 == 1 for n in numbers]).astype(int) << bit for bit in bits], 0)

    def channels(self, counts: Sequence[int]) -> np.ndarray:
        """The first channel of each field of each row, or -1. A field starts at 0, or where another one ends."""
        found, tried, waiting = np.array(-1), set[int](), {0}
        while waiting and (found < 0).any() and len(tried) < _MOST_CHANNELS_TRIED:
            channel = min(waiting)
            changed = self._changed([np.arange(port.shape[-1]) == channel for port in self.ports]) & (found < 0)
            found = np.where(changed, channel, found)
            tried.add(channel)
            waiting = (waiting | {channel + count for count, rows in zip(counts, changed) if rows.any()}) - tried
        return found


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    return tuple(float(f"{x:.6g}") for x in values)


class _Search:
    def __init__(self, probe: _Probe, pixels: np.ndarray, box_count: int, variant: int) -> None:
        self.probe, self.head, self.pixels, self.variant = probe, probe.head, pixels, variant
        self.counts = [box_count if name == "box" else x[0].size for name, x in probe.at_rest.items()]
        self.channels = probe.channels(self.counts)
        self.outputs = np.searchsorted(probe.starts, pixels, "right") - 1
        self.boxes = probe.rows(probe.calm)[:, :4].astype(np.float64)
        self.growth = probe.rows(probe.stirred)[:, 2] - self.boxes[:, 2]

    def _fields(self, row: int, next_row: int | None = None) -> dict[str, Any]:
        fields: dict[str, Any] = {"objectness": None}
        for kind, name in enumerate(self.probe.at_rest):
            output = int(self.outputs[kind, row])
            pixel = int(self.pixels[kind, row] - self.probe.starts[output])
            step = 1 if next_row is None else max(1, int(self.pixels[kind, next_row] - self.pixels[kind, row]))
            fields[name] = Field(output, pixel, int(self.channels[kind, row]), self.counts[kind], step)
        return fields

    def _grid(self, rows: np.ndarray) -> Grid:
        """Boxes are linear in the anchor, and then in the stride, so one box of the last cell gives both."""
        fields, (height, width) = self._fields(rows[0]), self.head.size
        port = self.probe.ports[fields["box"].output]
        whole = math.prod(port.shape[:-1]) == len(rows) and min(port.shape[1:-1]) > 1
        columns = port.shape[-2] if whole else max(1, round(math.sqrt(len(rows) * width / height)))
        unit = Grid(
            rows=len(rows) // columns,
            columns=columns,
            stride=(1, 1),
            anchor=(1, 1),
            first_row=int(rows[0]),
            row_step=int(rows[-1] - rows[0]) // max(1, len(rows) - 1) or 1,
            variant=self.variant,
            **fields,
        )

        def last_box(grid: Grid) -> np.ndarray:
            return self.probe.rows(self.probe.calm, [grid])[rows[-1], :4].astype(np.float64)

        seen = self.boxes[rows[-1]]
        sized = replace(unit, anchor=_rounded(seen[2:] / last_box(unit)[2:]))
        at_zero, at_one = (last_box(replace(sized, stride=(stride, stride)))[:2] for stride in (0, 1))
        return replace(sized, stride=_rounded((seen[:2] - at_zero) / (at_one - at_zero)))

    def grids(self) -> list[Grid]:
        """A grid is a run of rows that read the same channels of the same outputs, with boxes that grow alike."""
        widths = np.array([port.shape[-1] for port in self.probe.ports])
        ends = self.channels + np.array(self.counts)[:, None]
        if (self.channels < 0).any() or (self.outputs >= len(widths)).any() or (ends > widths[self.outputs]).any():
            return []
        if maps := self.probe.detection.maps:  # which tell all but where their values come from
            return [replace(x, squashed=False, **self._fields(x.first_row, x.first_row + (x.cells > 1))) for x in maps]
        groups = np.unique(np.vstack([self.outputs, self.channels]), axis=1, return_inverse=True)[1].ravel()
        runs = []
        for rows in (np.flatnonzero(groups == group) for group in range(groups.max() + 1)):
            sizes = self.growth[rows]
            runs += np.split(rows, np.flatnonzero(~np.isclose(sizes[1:], sizes[:-1], _SAME_ANCHOR)) + 1)
        if any((np.diff(self.pixels[:, rows]) != 1).any() for rows in runs):
            return []
        return sorted(map(self._grid, runs), key=lambda grid: grid.first_row)


def _verified(probe: _Probe, grids: list[Grid]) -> bool:
    """On noise over the whole of int8, and over its middle, every row must be what the CPU part makes of it."""
    generator = np.random.default_rng(1)
    for reach in (128, 16):
        outputs = [generator.integers(-reach, reach, port.shape, np.int8) for port in probe.ports]
        wanted, got = probe.rows(outputs), probe.rows(outputs, grids)
        errors, sizes = np.abs(wanted - got), np.abs(wanted[:, 2:4]).max(1, keepdims=True)
        allowed, end = _EXTRA_TOLERANCE + _SIZE_TOLERANCE * np.abs(wanted), 4 + probe.detection.classes
        allowed[:, :4], allowed[:, 4:end] = _PIXEL_TOLERANCE + _SIZE_TOLERANCE * sizes, _SCORE_TOLERANCE
        if not (errors <= allowed).all():
            return False
    return True


def find_grids(head: Head, detection: Detection, ports: Sequence[Port], tail: Tail) -> Detection:
    """Without grids, unless they give all that `tail` gives."""
    with np.errstate(all="ignore"):  # a wrong guess may divide by zero, and then fails the check
        probe = _Probe(head, detection, ports, tail)
        pixels = probe.pixels()
        for box_count, variant in [(x.box.count, x.variant) for x in detection.maps[:1]] or head.grid_forms:
            probe.detection = detection
            grids = _Search(probe, pixels, box_count, variant).grids()
            if grids and _verified(probe, grids):
                return replace(detection, grids=grids)
            if grids and head.stride_is_anchor:
                probe.detection = fitted(replace(detection, grids=grids), head.size, ports, probe.rows)
                if _verified(probe, probe.detection.grids):
                    return probe.detection
    return detection


def find_programs(
    head: Head, detection: Detection, ports: Sequence[Port], tail: Tail, partition: Partition
) -> Detection:
    """With the model's own decoding of a cell, if that gives all that `tail` gives."""
    programs = [gated(program, ports, detection.classes) for program in traced(partition)]
    with np.errstate(all="ignore"):
        probe = _Probe(head, replace(detection, programs=programs), ports, tail)
        if not _verified(probe, []):
            raise Untraceable("cell by cell it gives other values")
    return probe.detection


def find_prototypes(detection: Detection, ports: Sequence[Port], tail: Tail) -> Detection | None:
    """Where the model's second output comes from, if each of its values is some function of one int8."""
    count, generator = detection.extra_count, np.random.default_rng(2)
    given: list[list[np.ndarray]] = []
    wanted = np.zeros((0, count), np.float32)
    while len(wanted) < _PROTOTYPE_PIXELS:
        given.append([generator.integers(-128, 128, port.shape, np.int8) for port in ports])
        second = tail(given[-1])[1]
        second = second.transpose(0, 2, 3, 1) if second.shape[1] == count else second
        wanted = np.vstack([wanted, second.reshape(-1, count)])
    for at, port in enumerate(ports):
        integers = np.vstack([outputs[at].reshape(-1, port.shape[-1]) for outputs in given]).astype(int) + 128
        for channel in range(port.shape[-1] - count + 1) if port.shape[:3] == second.shape[:3] else ():
            places, table = integers[:, channel : channel + count], np.full((256, count), np.nan)
            np.put_along_axis(table, places, wanted, 0)
            if np.isfinite(table).all() and np.allclose(np.take_along_axis(table, places, 0), wanted, 1e-5, 1e-6):
                rows = [list(_rounded(row)) for row in table.T]
                return replace(detection, prototypes=Field(at, 0, channel, count), prototype_table=rows)
    return None
