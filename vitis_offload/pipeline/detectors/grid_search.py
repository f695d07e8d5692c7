"""Where a detector's boxes and scores lie in the DPU's outputs: change some int8 values, and see which rows change."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from vitis_offload.bundle.detection import Detection, Field, Grid
from vitis_offload.bundle.manifest import port_map
from vitis_offload.dpu.program import Port
from vitis_offload.heads import Head
from vitis_offload.vision.detecting import Decoder

# From the last subgraph's int8 outputs to the model's own.
Tail = Callable[[list[np.ndarray]], list[np.ndarray]]
_BOX, _SCORES, _OBJECTNESS = range(3)
_LARGEST_NUDGE = 27
_SAME_ANCHOR = 0.01  # relative
_SCORE_TOLERANCE, _PIXEL_TOLERANCE, _SIZE_TOLERANCE = 1e-5, 0.02, 1e-4


class _Probe:
    """Pixels are numbered through all the ports."""

    def __init__(self, head: Head, detection: Detection, ports: Sequence[Port], tail: Tail) -> None:
        self.head, self.detection, self.ports, self.tail = head, detection, ports, tail
        self.starts = np.cumsum([0, *(math.prod(port.shape[:-1]) for port in ports)])
        # Real values near 0 are where a sigmoid or a softmax moves most.
        zeros = [np.clip(np.rint(-offset / step), -100, 100) for step, offset in map(port_map, ports)]
        self.calm = [np.full(port.shape, zero, np.int8) for port, zero in zip(ports, zeros)]
        generator = np.random.default_rng(0)
        self._nudges = [generator.integers(1, _LARGEST_NUDGE, port.shape, np.int8) for port in ports]
        self.at_rest = head.columns(tail(self.calm))

    def rows(self, outputs: list[np.ndarray], grids: Sequence[Grid] = ()) -> np.ndarray:
        """What the vision core makes of these int8 values: through the grids, or else through the CPU part."""
        decoder = Decoder(replace(self.detection, grids=list(grids)), self.head.size, self.ports)
        return decoder.rows(outputs if grids else self.tail(outputs), len(self.at_rest.box))

    def _changed(self, masks: list[np.ndarray]) -> np.ndarray:
        """For the box, the scores and any objectness: which rows change when the masked values do."""
        after = self.head.columns(self.tail([x + d * mask for x, d, mask in zip(self.calm, self._nudges, masks)]))
        pairs = ((self.at_rest[at], after[at]) for at in (0, 2, 1))
        return np.array([(a != b).reshape(len(a), -1).any(1) for a, b in pairs if a is not None and b is not None])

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
        found, tried, waiting = np.array(-1), set(), {0}
        while waiting and (found < 0).any():
            channel = min(waiting)
            changed = self._changed([np.arange(port.shape[-1]) == channel for port in self.ports]) & (found < 0)
            found = np.where(changed, channel, found)
            tried.add(channel)
            waiting = (waiting | {channel + count for count, rows in zip(counts, changed) if rows.any()}) - tried
        return found


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    return tuple(float(f"{x:.6g}") for x in values)


class _Search:
    def __init__(self, probe: _Probe, pixels: np.ndarray, box_count: int) -> None:
        self.probe, self.head, self.pixels = probe, probe.head, pixels
        self.counts = (box_count, probe.at_rest.scores.shape[1], 1)
        self.channels = probe.channels(self.counts)
        self.outputs = np.searchsorted(probe.starts, pixels, "right") - 1
        self.boxes = probe.rows(probe.calm)[:, :4].astype(np.float64)

    def _field(self, kind: int, row: int) -> Field:
        output = int(self.outputs[kind, row])
        pixel = int(self.pixels[kind, row] - self.probe.starts[output])
        return Field(output, pixel, int(self.channels[kind, row]), self.counts[kind])

    def _grid(self, rows: np.ndarray) -> Grid:
        """Boxes are linear in the anchor, and then in the stride, so one box of the last cell gives both."""
        box, (height, width) = self._field(_BOX, rows[0]), self.head.size
        port = self.probe.ports[box.output]
        whole = math.prod(port.shape[:-1]) == len(rows) and min(port.shape[1:-1]) > 1
        columns = port.shape[-2] if whole else max(1, round(math.sqrt(len(rows) * width / height)))
        unit = Grid(
            rows=len(rows) // columns,
            columns=columns,
            stride=(1, 1),
            anchor=(1, 1),
            first_row=int(rows[0]),
            row_step=int(rows[-1] - rows[0]) // max(1, len(rows) - 1) or 1,
            box=box,
            objectness=self._field(_OBJECTNESS, rows[0]) if len(self.pixels) > _OBJECTNESS else None,
            scores=self._field(_SCORES, rows[0]),
        )

        def last_box(grid: Grid) -> np.ndarray:
            return self.probe.rows(self.probe.calm, [grid])[rows[-1], :4].astype(np.float64)

        seen = self.boxes[rows[-1]]
        sized = replace(unit, anchor=_rounded(seen[2:] / last_box(unit)[2:]))
        at_zero, at_one = (last_box(replace(sized, stride=(stride, stride)))[:2] for stride in (0, 1))
        return replace(sized, stride=_rounded((seen[:2] - at_zero) / (at_one - at_zero)))

    def grids(self) -> list[Grid]:
        """A grid is a run of rows that read the same channels of the same outputs, with boxes of one size at rest."""
        widths = np.array([port.shape[-1] for port in self.probe.ports])
        ends = self.channels + np.array(self.counts[: len(self.channels)])[:, None]
        if (self.channels < 0).any() or (self.outputs >= len(widths)).any() or (ends > widths[self.outputs]).any():
            return []
        groups = np.unique(np.vstack([self.outputs, self.channels]), axis=1, return_inverse=True)[1].ravel()
        runs = []
        for rows in (np.flatnonzero(groups == group) for group in range(groups.max() + 1)):
            sizes = self.boxes[rows, 2]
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
        if not (errors[:, 4:] <= _SCORE_TOLERANCE).all():
            return False
        if not (errors[:, :4] <= _PIXEL_TOLERANCE + _SIZE_TOLERANCE * sizes).all():
            return False
    return True


def find_grids(head: Head, detection: Detection, ports: Sequence[Port], tail: Tail) -> list[Grid]:
    """Empty unless the grids give all that `tail` gives."""
    with np.errstate(all="ignore"):  # a wrong guess may divide by zero, and then fails the check
        probe = _Probe(head, detection, ports, tail)
        pixels = probe.pixels()
        for box_count in head.box_counts:
            grids = _Search(probe, pixels, box_count).grids()
            if grids and _verified(probe, grids):
                return grids
    return []
