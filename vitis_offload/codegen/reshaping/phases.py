"""The instructions have no dilation and only short padding. This splits a window into ones that need neither.

Outputs that lie a dilation apart read only inputs that lie a dilation apart, so each such phase is an ordinary window
on a strided view. In each phase, taps that meet only padding are dropped.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from vitis_offload.dpu.target import Target
from vitis_offload.graph.kernels import Kernel, Window
from vitis_offload.graph.views import View

_OUTPUT_LINES = 64  # left free beside an input that stays on chip
# Kernels of one geometry, which differ only in their addresses. Each inner list runs together.
Instances = list[list[Kernel]]


class _Phase(NamedTuple):
    outputs: range
    inputs: range = range(0)  # empty if these outputs see only padding
    taps: range = range(1)
    stride: int = 1
    pad: int = 0


class _Lane(NamedTuple):
    """One output row, and the real rows in its window."""

    output: int
    inputs: Sequence[int]
    pad: int


def _axis_phases(window: Window, axis: int) -> list[_Phase]:
    size, count = window.inputs[0].shape[axis], window.output.shape[axis]
    taps, stride = window.size[axis], window.stride[axis] if count > 1 else 1
    dilation = window.dilation[axis] if taps > 1 else stride  # one tap: loading only what is used is quicker
    common = math.gcd(stride, dilation)
    period, step = dilation // common, stride // common
    phases = []
    for first in range(min(period, count)):
        outputs, start = range(first, count, period), first * stride - window.pad[axis]
        inputs, pad = range(start % dilation, size, dilation), -(start // dilation)
        low, high = max(0, -((taps - 1 - pad) // step)), min(len(outputs), (len(inputs) - 1 + pad) // step + 1)
        if not inputs or low >= high:
            phases.append(_Phase(outputs))
            continue
        phases += [_Phase(blank) for blank in (outputs[:low], outputs[high:]) if blank]
        pad -= low * step
        used = range(max(0, pad - (high - low - 1) * step), min(taps, len(inputs) + pad))
        pad -= used.start
        phases.append(
            _Phase(outputs[low:high], inputs[max(0, -pad) :], used, step if high - low > 1 else 1, max(0, pad))
        )
    return phases


def split(window: Window, target: Target) -> list[Window]:
    pieces = []
    for rows, columns in itertools.product(_axis_phases(window, 0), _axis_phases(window, 1)):
        output = window.output.pick(rows.outputs, columns.outputs)
        if rows.inputs and columns.inputs:
            source = window.inputs[0].pick(rows.inputs, columns.inputs)
        else:
            source = View.zeros((*output.shape[:2], window.inputs[0].shape[2]))
            rows, columns = _Phase(rows.outputs), _Phase(columns.outputs)
        row_stride = rows.stride
        if output.height == 1 and len(rows.taps) > 2 * target.rows:
            # With one output row, the stride only says how many input rows share a bank.
            row_stride = -(-len(rows.taps) // target.rows)
        pieces.append(
            replace(
                window,
                inputs=[source],
                output=output,
                size=(len(rows.taps), len(columns.taps)),
                stride=(row_stride, columns.stride),
                pad=(rows.pad, columns.pad),
                dilation=(1, 1),
                filters=window.filters and window.filters.part(None, rows.taps, columns.taps),
            )
        )
    return pieces


def by_geometry(pieces: list[Window]) -> list[list[Window]]:
    classes: dict[tuple, list[Window]] = {}
    for piece in pieces:
        source, output = piece.inputs[0], piece.output
        key = (
            source.shape,
            source.step,
            source.storage,
            output.shape,
            output.step,
            piece.size,
            piece.stride,
            piece.pad,
            piece.filters,
        )
        classes.setdefault(key, []).append(piece)
    return list(classes.values())


def row_by_row(pieces: list[Window], target: Target) -> list[Window]:
    """The last resort for a window whose full pass does not fit the banks. One output row always does."""
    rows = []
    for piece in pieces:
        for row in range(piece.output.height):
            first = row * piece.stride[0] - piece.pad[0]
            inputs = range(max(0, first), min(piece.inputs[0].height, first + piece.size[0]))
            single = replace(
                piece, inputs=[piece.inputs[0].pick(inputs)], output=piece.output.pick(range(row, row + 1))
            )
            rows += split(replace(single, pad=(max(0, -first), piece.pad[1])), target)
    return rows


def packed(phases: list[Window], target: Target) -> Instances | None:
    """Short phases leave most rows of a pass idle. This gives each bank a whole phase instead.

    The phases are stacked into one tall map, and the stride is their height. One kernel makes row j of every phase,
    with only the taps that meet data there.
    """
    first = phases[0]
    height = first.inputs[0].height
    if len(phases) < 2 or height > target.max_conv_stride:
        return None
    stacked = replace(first.inputs[0], rows=tuple(row for phase in phases for row in phase.inputs[0].rows))
    kernels: list[Kernel] = []
    for row in range(first.output.height):
        top = row * first.stride[0] - first.pad[0]
        taps = range(max(0, -top), min(first.size[0], height - top))
        kernels.append(
            replace(
                first,
                inputs=[stacked],
                output=replace(first.output, rows=tuple(phase.output.rows[row] for phase in phases)),
                size=(len(taps), first.size[1]),
                stride=(height, first.stride[1]),
                pad=(-max(0, top), first.pad[1]),
                first_filter_row=taps.start,
            )
        )
    return [kernels]


def bankfuls(classes: list[list[Window]], target: Target) -> list[Instances]:
    """Packed, as many at a time as can stay on chip while all the weights pass by. Small phases fill up large ones."""

    def lines(band: list[Window]) -> int:
        height, width, channels = band[0].inputs[0].shape
        return height * width * target.lines(channels)

    bands = [alike[start : start + target.rows] for alike in classes for start in range(0, len(alike), target.rows)]
    groups: list[list[list[Window]]] = []  # what each group of banks holds
    for band in sorted(bands, key=lambda band: -lines(band)):
        room = (x for x in groups if sum(map(lines, [*x, band])) <= target.bank_depth - _OUTPUT_LINES)
        if (group := next(room, None)) is None:
            groups.append(group := [])
        group.append(band)
    parts: list[Instances] = []
    for start in range(0, len(groups), 2):
        together = by_geometry([phase for group in groups[start : start + 2] for band in group for phase in band])
        stacked = [packed(alike, target) for alike in together]
        parts += [[[kernel for own in stacked if own for kernel in own[0]]]] * any(stacked)
        parts += [[[phase] for phase in alike] for alike, own in zip(together, stacked) if not own]
    return parts


def _gathered_passes(pieces: list[Window], target: Target) -> list[Window] | None:
    """Only a pass's first row can be padded above, and its last below, so each pass takes at most one of each."""
    first = pieces[0]
    taps = first.size[0]
    above, inner, below = (list[_Lane]() for _ in range(3))
    for piece in pieces:
        source = piece.inputs[0]
        for row, output in enumerate(piece.output.rows):
            top = row * piece.stride[0] - piece.pad[0]
            if top < 0 and top + taps > source.height:
                return None
            kind = above if top < 0 else below if top + taps > source.height else inner
            kind.append(_Lane(output, source.rows[max(0, top) : top + taps], max(0, -top)))
    count = -(-len(above + inner + below) // target.rows)
    if max(len(above), len(below)) > count or count >= sum(-(-p.output.height // target.rows) for p in pieces):
        return None
    passes = []
    for index in range(count):
        head, tail = above[index : index + 1], below[index : index + 1]
        room = target.rows - len(head) - len(tail)
        own, inner = [*head, *inner[:room], *tail], inner[room:]
        passes.append(
            replace(
                first,
                inputs=[replace(first.inputs[0], rows=tuple(row for lane in own for row in lane.inputs))],
                output=replace(first.output, rows=tuple(lane.output for lane in own)),
                stride=(taps, first.stride[1]),
                pad=(own[0].pad, first.pad[1]),
            )
        )
    return passes


def gathered(pieces: list[Window], target: Target) -> list[Window]:
    """Phases too tall to pack still leave rows idle in their last pass. This fills passes with rows of any phase.

    Each bank is given every input row that its output row needs, so more is loaded.
    """
    classes: dict[tuple, list[Window]] = {}
    for piece in pieces:
        source, output = piece.inputs[0], piece.output
        columns = (source.width, source.step, output.width, output.step, piece.stride[1], piece.pad[1])
        classes.setdefault((source.storage, piece.size, *columns), []).append(piece)
    usable = pieces[0].filters and pieces[0].size[0] <= target.max_conv_stride
    return [piece for alike in classes.values() for piece in (usable and _gathered_passes(alike, target)) or alike]
