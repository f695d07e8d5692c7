"""How a dataflow is cut to fit the banks: strips of columns, each streamed top to bottom through rings of bands.

Neighbouring strips recompute the columns that they share. Rows are never recomputed: a ring keeps them until their
last reader has passed.
"""

from __future__ import annotations

import bisect
import itertools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from vitis_offload.codegen.planning.dataflow import Buffer, BufferUse, Dataflow, Step
from vitis_offload.dpu.isa import CONV, LOAD, SAVE

MAX_LENGTH = 512  # the longest row that AMD's programs use in a CONV or SAVE
_REMEMBERED = 4096
_FAR = 1 << 40


class _Axis:
    """A dataflow, equal to any other that is alike along one axis, whatever their channels. Most are, in a search."""

    def __init__(self, flow: Dataflow, axis: int) -> None:
        position = {step: index for index, step in enumerate(flow.steps)}

        def read(step: Step, port: BufferUse) -> tuple:
            return step.geometry(port, axis), port.view.width * axis, *map(position.get, port.producers)

        def held(buffer: Buffer) -> tuple:
            readers = tuple((position[step], step.geometry(port, axis)) for step, port in buffer.readers)
            ring = () if axis else (readers, buffer.skew, flow.band_rows(buffer))
            return ring, *map(position.get, buffer.writers)

        def made(step: Step) -> tuple:
            extent = step.view.width if axis else step.view.height
            return step.engine == LOAD, step.engine == SAVE, extent, *(read(step, port) for port in step.reads)

        self._key = (flow.target.rows, tuple(map(made, flow.steps)), *map(held, flow.buffers))
        self._hash, self.flow = hash(self._key), weakref.proxy(flow)  # so that no weights are kept alive

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: Any) -> bool:
        return self._key == other._key


_AXES: weakref.WeakKeyDictionary[Dataflow, list[_Axis]] = weakref.WeakKeyDictionary()


def _along(flow: Dataflow, axis: int) -> _Axis:
    if flow not in _AXES:
        _AXES[flow] = [_Axis(flow, 0), _Axis(flow, 1)]
    return _AXES[flow][axis]


@lru_cache(maxsize=_REMEMBERED)
def _strips(columns: _Axis, count: int) -> list[list[Any]]:
    """The members of `Strips`, in the order of the steps or the buffers."""
    flow, starts, stops = columns.flow, dict[Step, np.ndarray](), dict[Step, np.ndarray]()
    for step in reversed(flow.steps):
        if step.engine == SAVE:
            edges = np.arange(count + 1) * step.view.width // count
            starts[step], stops[step] = edges[:-1], edges[1:]
        for port in step.reads:
            size, stride, pad = step.geometry(port, 1)
            start = np.maximum(starts[step] * stride - pad, 0)
            stop = np.minimum(stops[step] * stride + (size - stride - pad), port.view.width)
            for producer in port.producers:
                starts[producer] = np.minimum(starts[producer], start) if producer in starts else start
                stops[producer] = np.maximum(stops[producer], stop) if producer in stops else stop
    origins = [reduce(np.minimum, [starts[writer] for writer in buffer.writers]) for buffer in flow.buffers]
    widths = [max(max((stops[w] - origin).tolist()) for w in b.writers) for b, origin in zip(flow.buffers, origins)]
    totals = [sum((stops[step] - starts[step]).tolist()) for step in flow.steps]
    return [[starts[step] for step in flow.steps], [stops[step] for step in flow.steps], totals, origins, widths]


class Strips:
    """The columns that each step makes in each strip: `starts[step][strip]` up to `stops[step][strip]`."""

    def __init__(self, flow: Dataflow, count: int) -> None:
        self.count, members = count, _strips(_along(flow, 1), count)
        self.starts, self.stops, self.total_columns = (dict(zip(flow.steps, values)) for values in members[:3])
        self.origins, self.widths = (dict(zip(flow.buffers, values)) for values in members[3:])

    def columns(self, step: Step, strip: int) -> range:
        return range(int(self.starts[step][strip]), int(self.stops[step][strip]))


class Ring(NamedTuple):
    bands: int  # that are alive at once
    advance: int  # the most bands that one round adds
    carries: bool  # whether it holds rows from one round to the next
    late: float  # with only those bands, the share of a round's new rows that go where the round before still reads


def _store_schedule(flow: Dataflow, bands: int) -> dict[Step, np.ndarray]:
    """The rows that each store wants by the end of each round."""
    if not bands:
        return {store: np.array([store.view.height]) for store in flow.stores}
    rows, shortest = flow.target.rows, min(store.view.height for store in flow.stores)
    pace = {store: bands * rows * round(store.view.height / shortest) for store in flow.stores}
    # The rounds before 1 let early steps get ahead of those that need their next rows, a pass at a time.
    lead = sum(-(-step.geometry(port, 0).size // rows) for step in flow.steps for port in step.reads)
    times = np.arange(-lead, max(-(-store.view.height // pace[store]) for store in flow.stores) + 1)
    return {store: times * pace[store] for store in flow.stores}


def _rows_needed(flow: Dataflow, bands: int) -> dict[Step, np.ndarray]:
    """The same for every step, worked back from the stores. Arithmetic comes in whole passes."""
    need = _store_schedule(flow, bands)
    for step in reversed(flow.steps):
        if step.engine not in (LOAD, SAVE):
            need[step] = -(-need[step] // flow.target.rows) * flow.target.rows
        need[step] = np.minimum(need[step], step.view.height)
        for port in step.reads:
            size, stride, pad = step.geometry(port, 0)
            wanted = (need[step] - 1) * stride - pad + size
            for producer in port.producers:
                need[producer] = np.maximum(need.get(producer, wanted), wanted)
    for store in flow.stores:  # save rows as soon as they exist
        need[store] = np.minimum.reduce([need[producer] for producer in store.reads[0].producers])
    return need


def _ring(flow: Dataflow, buffer: Buffer, done: dict[Step, np.ndarray]) -> Ring:
    written = reduce(np.maximum, [done[writer] for writer in buffer.writers])
    oldest = written[:-1]  # the first row that is still to be read or written as each round starts
    for step, pad, stride in [(writer, 0, 1) for writer in buffer.writers] + [
        (step, step.geometry(port, 0).pad, step.geometry(port, 0).stride) for step, port in buffer.readers
    ]:
        made = done[step]
        oldest = np.minimum(oldest, np.where(made[:-1] < made[-1], np.maximum(made[:-1] * stride - pad, 0), _FAR))
    newest = (written - 1 + buffer.skew) // flow.band_rows(buffer)
    alive = newest[1:] - (oldest + buffer.skew) // flow.band_rows(buffer) + 1
    advance = np.diff(newest[1:]).max() if len(oldest) > 1 else alive.max()
    bands = max(1, int(alive.max()))
    late = (written[2:] - oldest[:-1]).max(initial=0) - bands * flow.band_rows(buffer)
    share = min(1, max(0, late) / max(1, np.diff(written).max())) if len(oldest) > 2 else 1
    return Ring(bands, max(1, int(advance)), bool((oldest < written[:-1]).any()), float(share))


@lru_cache(maxsize=_REMEMBERED)
def _rounds(rows: _Axis, bands: int) -> tuple[np.ndarray, int, list[Ring]]:
    flow, need = rows.flow, _rows_needed(rows.flow, bands)
    table = np.maximum(np.array([np.concatenate(([0], need[step])) for step in flow.steps]), 0)
    table = table[:, np.concatenate(([True], (np.diff(table) > 0).any(0)))]  # without the idle rounds
    done = dict(zip(flow.steps, table))
    storing = max(int(np.count_nonzero(np.diff(done[store]))) for store in flow.stores)
    return table, storing, [_ring(flow, buffer, done) for buffer in flow.buffers]


class Rounds:
    """In each round every step runs once, in order. After round t it has made `done[step][t + 1]` rows.

    The shortest store advances `bands` passes a round, or finishes in one round if `bands` is 0. `storing` is how many
    of the rounds store.
    """

    def __init__(self, flow: Dataflow, bands: int) -> None:
        table, self.storing, rings = _rounds(_along(flow, 0), bands)
        self.bands, self.count = bands, table.shape[1] - 1
        self.done = dict(zip(flow.steps, table))
        self.total = dict(zip(flow.steps, table[:, -1].tolist()))
        self.rings = dict(zip(flow.buffers, rings))

    def rows(self, step: Step, turn: int) -> range:
        return range(int(self.done[step][turn]), int(self.done[step][turn + 1]))


class Slot(NamedTuple):
    """Where one band lies."""

    group: int
    line: int


@dataclass
class Placement:
    """Where a buffer's ring lies."""

    row_lines: int
    slots: list[Slot]
    kept: bool = False  # fetched with the first chunk of channels, and left there for the others


class _Piece(NamedTuple):
    size: int
    first: int  # the steps between which it is alive
    last: int
    run: int  # only pieces of one run may share lines
    buffer: int
    bands: int
    group: int | None  # where it should be


def _in_turn(pieces: list[_Piece]) -> list[_Piece]:
    """Largest first, but those that may go anywhere last."""
    return sorted(pieces, key=lambda piece: (piece.group is None, -piece.size))


def _pack_apart(pieces: list[_Piece], depth: int) -> list[tuple[_Piece, Slot]] | None:
    """Each on top of its group, or of the emptier one."""
    placed, tops = [], [0, 0]
    for piece in _in_turn(pieces):
        group = int(tops[1] < tops[0]) if piece.group is None else piece.group
        placed.append((piece, Slot(group, tops[group])))
        tops[group] += piece.size
    return placed if max(tops) <= depth else None


def _pack_sharing(pieces: list[_Piece], depth: int, strict: bool) -> list[tuple[_Piece, Slot]] | None:
    """Each at the lowest free line. Unless `strict`, one that its group has no room for goes to the other."""
    placed: list[tuple[_Piece, Slot]] = []
    groups: list[list[tuple[int, ...]]] = [[], []]  # each piece's lines, lifetime and run, from the bottom up
    before, lowest, passed = None, [0, 0], [0, 0]
    for piece in _in_turn(pieces) if strict else sorted(pieces, key=lambda piece: -piece.size):
        size, first, last, run = piece[:4]
        if piece != before:  # a ring's next band goes on from where its last one went
            before, lowest, passed = piece, [0, 0], [0, 0]
        for group, others in enumerate(groups):
            line, at = lowest[group], passed[group]
            while at < len(others) and others[at][0] < line + size:
                _, end, its_first, its_last, its_run = others[at]
                if end > line and (its_run != run or (its_first <= last and first <= its_last)):
                    line = end
                at += 1
            lowest[group], passed[group] = line, at
        group = lowest.index(min(lowest))
        if piece.group is not None and (strict or lowest[piece.group] + size <= depth):
            group = piece.group
        if (line := lowest[group]) + size > depth:
            return None
        placed.append((piece, Slot(group, line)))
        bisect.insort(groups[group], (line, line + size, first, last, run))
        lowest[group], passed[group] = line + size, passed[group] + 1
    return sorted(placed, key=lambda item: item[1].line)


def _runs(flow: Dataflow) -> dict[Step, int]:
    """For each step, how often the arithmetic has changed engines before it."""
    runs, run, last = {}, 0, CONV
    for step in flow.steps:
        if step.engine not in (LOAD, SAVE):
            run, last = run + (step.engine != last), step.engine
        runs[step] = run
    return runs


class Demand:
    """The bank space that a dataflow asks for, for each column of a strip.

    With `overlap`, a buffer between two engines gets room for one more round, so that both can work at once, unless
    its use is `brief`. Nor does it share lines with a buffer of another run of steps on one engine, which would make
    the runs take turns.
    """

    def __init__(
        self, flow: Dataflow, rounds: Rounds, overlap: bool, kept: list[Buffer], brief: set[Buffer], repeats: bool
    ) -> None:
        self.flow, self.kept = flow, kept
        position = {step: index for index, step in enumerate(flow.steps)}
        self.bands: list[int] = []
        self.lifetimes: list[tuple[int, int]] = []
        self.joined, runs = flow.joined, _runs(flow)
        self.runs = [runs[buffer.writers[0]] * overlap for buffer in flow.buffers]
        for buffer in flow.buffers:
            ring, users = rounds.rings[buffer], buffer.writers + [step for step, _ in buffer.readers]
            handed_over = overlap and len({step.engine for step in users}) > 1
            bands = ring.bands + ring.advance * (handed_over and buffer not in brief)
            self.bands.append(
                flow.bands(buffer) if buffer in kept else bands if repeats else min(bands, flow.bands(buffer))
            )
            always = handed_over or ring.carries or buffer in kept
            indexes = [0, len(flow.steps)] if always else [position[step] for step in users]
            self.lifetimes.append((min(indexes), max(indexes)))

    def _band_lines(self, strips: Strips) -> list[int]:
        return [strips.widths[buffer] * self.flow.pitch(buffer) * buffer.stack for buffer in self.flow.buffers]

    def pressure(self, strips: Strips, groups: Sequence[int | None]) -> float:
        """How many times too large it is, at the least, with each buffer in its group."""
        sizes = self._band_lines(strips)
        totals = [size * bands for size, bands in zip(sizes, self.bands)]
        changes = {group: [0] * (len(self.flow.steps) + 2) for group in (0, 1, None)}
        for total, (first, last), group in zip(totals, self.lifetimes, groups):
            changes[group][first] += total
            changes[group][last + 1] -= total
        alive = [list(itertools.accumulate(own)) for own in changes.values()]
        fullest = max(*alive[0], *alive[1], max(map(sum, zip(*alive))) / 2)
        largest = max(total if joined else size for total, size, joined in zip(totals, sizes, self.joined))
        return max(max(fullest, largest) / self.flow.target.bank_depth, max(strips.widths.values()) / MAX_LENGTH)

    def place(self, strips: Strips, groups: Sequence[int | None], strict: bool) -> list[Placement] | None:
        """`groups` says where each buffer should be."""
        sizes, depth = self._band_lines(strips), self.flow.target.bank_depth
        pieces = []
        for index, (size, bands, joined) in enumerate(zip(sizes, self.bands, self.joined)):
            held = bands if joined else 1
            piece = _Piece(size * held, *self.lifetimes[index], self.runs[index], index, held, groups[index])
            pieces += [piece] * (bands // held)
        # Buffers that share lines make their engines wait for each other, so share only if need be.
        placed = _pack_apart(pieces, depth) or _pack_sharing(pieces, depth, strict)
        if not placed:
            return None
        placements = [Placement(size // b.stack, [], b in self.kept) for size, b in zip(sizes, self.flow.buffers)]
        for piece, slot in placed:
            size = sizes[piece.buffer]
            placements[piece.buffer].slots += [Slot(slot.group, slot.line + band * size) for band in range(piece.bands)]
        return placements
