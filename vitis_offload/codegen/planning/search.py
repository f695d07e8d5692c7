"""The cheapest way to run some kernels together: their form, chunk, strips, rounds and buffering."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache
from typing import NamedTuple

from vitis_offload.codegen.limits import Unfit
from vitis_offload.codegen.planning.cost import CostModel, Load, Repeats
from vitis_offload.codegen.planning.dataflow import Buffer, Dataflow
from vitis_offload.codegen.planning.engines import assignments
from vitis_offload.codegen.planning.plan import Part, Task, Tiling, mixed
from vitis_offload.codegen.planning.slack import brief_buffers
from vitis_offload.codegen.planning.tiling import Demand, Placement, Rounds, Strips
from vitis_offload.codegen.reshaping import forms
from vitis_offload.codegen.reshaping.phases import Instances
from vitis_offload.dpu.isa import LOAD
from vitis_offload.dpu.target import Target
from vitis_offload.graph.kernels import Copy, Filters, Kernel, Window
from vitis_offload.graph.views import WORKSPACE

_GOOD_ENOUGH = 1.04  # times the engines' own work: no other chunk size is tried after that
_OVERHEADS = 1.1  # a task's estimate is hardly ever less than this times its conv engine's work
_HOPELESS = 1.05  # times the best so far: smaller chunks are not tried after two of these


class _Option(NamedTuple):
    cycles: float
    loads: list[Load]  # on each ruler
    resident_weights: list[Load]
    tiling: Tiling


class _Fit(NamedTuple):
    strips: Strips
    placements: list[Placement]
    parted: bool  # whether each buffer is in the group of its main reader


def _sum(first: list[Load], second: list[Load]) -> list[Load]:
    return [a + b for a, b in zip(first, second)]


def _wants_room(option: _Option) -> bool:
    """Whether wider strips might be worth more than having the engines work side by side."""
    load = option.loads[0]
    return option.tiling.strips > 1 and min(load.conv, load.misc) < 0.25 * load.arithmetic


class _PartSearch:
    def __init__(self, kernels: list[Kernel], stored: frozenset[int], target: Target, on_conv: frozenset[int]) -> None:
        self.flow = Dataflow(kernels, stored, target, on_conv)
        self.model = CostModel(self.flow)
        self.strips = cache(lambda count: Strips(self.flow, count))
        self.most_strips = min(store.view.width for store in self.flow.stores)
        self._anywhere: list[int | None] = [None] * len(self.flow.buffers)

    def _fit(self, demand: Demand, strips: Strips, parted: bool) -> _Fit | None:
        groups = self.model.readers.groups
        if placements := demand.place(strips, groups, strict=True):
            return _Fit(strips, placements, parted=True)
        if parted or groups == self._anywhere:
            return None
        placements = demand.place(strips, groups, strict=False) or demand.place(strips, self._anywhere, strict=False)
        return _Fit(strips, placements, parted=False) if placements else None

    def _fewest_strips(self, demand: Demand, count: int, most: int, parted: bool = False) -> _Fit | None:
        """With `parted`, each engine's buffers must all be in its own group of banks."""
        while True:
            strips = self.strips(min(count, most))
            pressure = demand.pressure(strips, self.model.readers.groups if parted else self._anywhere)
            if pressure <= 1 and (found := self._fit(demand, strips, parted)):
                return found
            if count >= most:
                return None
            count = max(count + 1, math.ceil(count * max(pressure, 1.05)))

    def _band_options(self) -> list[int]:
        passes = -(-min(store.view.height for store in self.flow.stores) // self.flow.target.rows)
        if passes == 1:
            return [0]
        if not self.model.streams_weights:
            return [1, 0] if passes <= 16 else [1]
        # Taller rounds load the weights fewer times.
        return [0] * (passes <= 32) + sorted({-(-passes // parts) for parts in (2, 3, 4, 8)} & set(range(2, 17)) | {1})

    def _refinements(self, rounds: Rounds, overlap: bool, kept: list[Buffer], repeats: Repeats) -> Iterator[_Option]:
        """The fewest strips that fit. A few more keep the readers apart, or let the first start sooner."""
        flow, brief = self.flow, brief_buffers(self.model, rounds) if overlap else set()
        demand = Demand(flow, rounds, overlap, kept, brief, repeats=True)
        found = self._fewest_strips(demand, 1, 1 if kept else self.most_strips)
        if overlap and repeats.instances * repeats.chunks == 1 and (found is None or found[0].count > 1):
            # With one strip nothing follows the last round, so no ring need be longer than its map.
            found = self._fewest_strips(Demand(flow, rounds, overlap, kept, brief, repeats=False), 1, 1) or found
        before = math.inf
        while found:
            strips, placements, parted = found
            meeting = self.model.readers.meeting(placements) * overlap
            turns = repeats.instances * strips.count * rounds.storing
            loads = [
                self.model.load(ruler, strips, rounds, overlap, kept, repeats, meeting) for ruler in flow.target.rulers
            ]
            resident = [
                self.model.resident_weights(ruler, repeats.share, load.conv / repeats.share / turns)
                for ruler, load in zip(flow.target.rulers, loads)
            ]
            cycles = mixed([load.cycles for load in _sum(loads, resident)])
            yield _Option(cycles, loads, resident, Tiling(strips.count, rounds.bands, placements))
            if overlap and not parted and not kept and strips.count < self.most_strips:
                found, before = self._fewest_strips(demand, strips.count + 1, self.most_strips, parted=True), cycles
                continue
            finer = overlap and not kept and turns < 8 and 2 * strips.count <= self.most_strips and cycles < before
            found, before = self._fewest_strips(demand, 2 * strips.count, self.most_strips) if finer else None, cycles

    def options(self, repeats: Repeats, may_keep: bool) -> Iterator[_Option]:
        """Each worthwhile tiling."""
        # Every chunk of a dense convolution reads all of its input, which can then stay on chip.
        fetched = [step.buffer for step in self.flow.steps if step.engine == LOAD and step.buffer]
        shared = [buffer for buffer in fetched if all(_reads_all_channels(r.kernel) for r, _ in buffer.readers)]
        keeps = [[], shared] if shared and repeats.chunks > 1 and repeats.instances == 1 and may_keep else [[]]
        for bands in self._band_options():
            rounds = Rounds(self.flow, bands)
            for kept in keeps:
                overlapped = list(self._refinements(rounds, True, kept, repeats))
                yield from overlapped
                if not overlapped or _wants_room(overlapped[0]):
                    yield from self._refinements(rounds, False, kept, repeats)


def _reads_all_channels(kernel: Kernel) -> bool:
    filters = forms.filters_of(kernel)
    return filters is not None and filters.shape[3] == kernel.inputs[0].shape[2] and not filters.starts.any()


def _grouped(kernels: list[Kernel]) -> list[Filters]:
    return [f for f in map(forms.filters_of, kernels) if f and not f.is_depthwise and f.starts.any()]


def _widest_chunk(kernels: list[Kernel], spans: list[range]) -> range:
    """Chunks of a grouped convolution read different numbers of channels; plan for the most."""
    grouped = _grouped(kernels)
    if not grouped:
        return spans[0]
    whole = max((span for span in spans if len(span) == len(spans[0])), key=lambda span: len(grouped[0].reach(span)))
    if len(grouped[0].reach(spans[-1])) > len(grouped[0].reach(whole)):
        raise Unfit("its last chunk of filters reads more channels than the whole ones")
    return whole


class _Found(NamedTuple):
    task: Task
    arithmetic: float  # the busier engine's own work
    streams_weights: bool


def _task(
    parts: list[Instances], stored: frozenset[int] | None, chunk: int, on_conv: frozenset[int], target: Target
) -> _Found:
    total = parts[0][0][0].output.shape[2]
    spans = forms.chunks(total, chunk) if chunk else []
    count, share = (len(spans), total / chunk) if chunk else (1, 1.0)
    planned, streams = [], False
    loads = weights = [Load() for _ in target.rulers]
    for instances in parts:
        kernels = instances[0]
        saved = frozenset(range(len(kernels))) if stored is None else stored
        may_keep = len(parts) == 1 and not _grouped(kernels)
        if chunk:
            widest = _widest_chunk(kernels, spans)
            kernels = [forms.chunked(kernel, widest) for kernel in kernels]
        search = _PartSearch(kernels, saved, target, on_conv)
        options = list(search.options(Repeats(len(instances), count, share), may_keep))
        if not options:
            raise Unfit(f"even its narrowest strip overflows banks of {target.bank_depth} lines")
        _, own, weights, tiling = min(options, key=lambda option: option.cycles)
        loads, streams = _sum(loads, own), streams or search.model.streams_weights
        planned.append(Part(instances, saved, tiling))
    task = Task(planned, chunk, on_conv, [load.cycles for load in _sum(loads, weights)])
    return _Found(task, sum(load.arithmetic for load in loads) / len(loads), streams)


def _chunk_sizes(kernels: list[Kernel], target: Target) -> list[int]:
    if not forms.can_chunk(kernels):
        return [0]
    lines = target.lines(kernels[0].output.shape[2])
    counts = [base << power for power in range(12) for base in (2, 3)]
    sizes = {-(-lines // count) for count in counts} - {lines}
    return [0] + [size * target.channels for size in sorted(sizes, reverse=True)]


def _search(parts: list[Instances], stored: frozenset[int] | None, target: Target, fast: bool) -> Task | str:
    """The best task, or why even the smallest chunk does not fit."""
    tasks, reason = list[Task](), ""
    try:
        choices = assignments(parts[0][0], target) if fast else {frozenset[int](): 0.0}
    except Unfit as refusal:
        return str(refusal)
    for on_conv, least in choices.items():
        if any(task.cycles < _OVERHEADS * least for task in tasks):
            break
        best, worse = math.inf, 0
        for chunk in _chunk_sizes(parts[0][0], target):
            try:
                task, arithmetic, streams = _task(parts, stored, chunk, on_conv, target)
            except Unfit as refusal:
                reason = str(refusal)
                continue
            tasks.append(task)
            best = min(best, task.cycles)
            # While the weights outgrow their banks, a smaller chunk may yet be the first in which they do not.
            worse = worse + 1 if task.cycles > _HOPELESS * best and not streams else 0
            if worse == 2 or task.cycles < _GOOD_ENOUGH * arithmetic:
                break
    return min(tasks, key=lambda task: task.cycles, default=reason)


def _signature(parts: list[Instances]) -> tuple:
    """All that the search can see. Repeated blocks of a network have equal signatures."""
    numbers: dict[object, int] = {}

    def described(kernel: Kernel) -> tuple:
        views = [
            (
                numbers.setdefault(v.storage, len(numbers)),
                v.storage.region == WORKSPACE,
                v.rows,
                v.width,
                v.step,
                v.pitch,
                v.channels,
                v.flat,
                v.margins,
            )
            for v in (*kernel.inputs, kernel.output)
        ]
        window = (kernel.size, kernel.stride, kernel.pad) if isinstance(kernel, Window) else ()
        f = forms.filters_of(kernel)
        filters = (
            (numbers.setdefault(f, len(numbers)), f.shape, hash(f.starts.tobytes()), f.activation, not f.tensor)
            if f
            else ()
        )
        return (type(kernel), isinstance(kernel, Copy) and kernel.reduce, *views, window, filters)

    return tuple((len(instances), *map(described, instances[0])) for instances in parts)


def _on(task: Task, parts: list[Instances]) -> Task:
    return replace(task, parts=[replace(part, instances=own) for part, own in zip(task.parts, parts)])


@lru_cache(maxsize=1)
def _answers(*_conditions: object) -> dict[tuple, Task | str]:
    """A build plans nearly the same network again for each rewrite that it may suggest."""
    return {}


class TaskSearch:
    """Remembers each answer without its kernels, so no weights are kept alive."""

    def __init__(self, target: Target, fast: bool) -> None:
        self.target, self.fast = target, fast
        self.refusal = ""  # the limit that the last failed search hit
        self._found = _answers(target, target.bank_depth, tuple(target.rulers), fast)

    def best(self, parts: list[Instances], stored: frozenset[int] | None = None) -> Task | None:
        """`stored` is None if every output goes to DDR."""
        key = (_signature(parts), stored)
        if key not in self._found:
            found = _search(parts, stored, self.target, self.fast)
            self._found[key] = found if isinstance(found, str) else _on(found, [[] for _ in parts])
        task = self._found[key]
        if isinstance(task, str):
            self.refusal = task
            return None
        return _on(task, parts)
