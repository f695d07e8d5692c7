"""Chooses which neighbouring kernels run together, by the cheapest path through all the ways to group them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from vitis_offload.codegen.planning.plan import Task, mixed
from vitis_offload.codegen.planning.search import TaskSearch
from vitis_offload.codegen.reshaping import forms, phases, thin
from vitis_offload.codegen.reshaping.interleave import interleaved
from vitis_offload.codegen.reshaping.phases import Instances
from vitis_offload.codegen.reshaping.pooling import paired_rows, stepwise_pools
from vitis_offload.dpu.target import Target
from vitis_offload.errors import OffloadError
from vitis_offload.graph.kernels import Kernel, Products, Window
from vitis_offload.graph.views import WORKSPACE, Storage, View

_LONGEST_RUN = 12  # in units
_MOST_KERNELS = 32  # longer runs gain little, and are slow to plan
_SHORT_RUN = 12  # in kernels
_MANY_PHASES = 16
_FEW_UNITS = 16  # in a graph so small, every run is tried
_LONGEST_UNIT = 8  # in kernels
_LOSING = 1.1  # a run that costs this many times more than its parts do apart is not extended twice
_CAUTIOUS_SHARES = (0.5, 0.7, 0.3, 0.9)

_Groupings = dict[int, dict[int, list[Task]]]  # the tasks that run the kernels from one cut to a later one


def _cycles(tasks: list[Task] | None) -> float:
    return math.inf if tasks is None else sum(task.cycles for task in tasks)


def _cheapest_path(groupings: _Groupings, cautious_share: float) -> list[Task]:
    best: dict[int, tuple[float, int]] = {}  # from each cut to the end: the least cycles, and the next cut

    def cycles(tasks: list[Task], stop: int) -> float:
        own = sum(mixed(task.estimates, cautious_share) for task in tasks)
        return own + (best[stop][0] if stop in best else 0)

    for start in sorted(groupings, reverse=True):
        best[start] = min((cycles(tasks, stop), stop) for stop, tasks in groupings[start].items())
    plan, position = list[Task](), 0
    while position in best:
        stop = best[position][1]
        plan, position = plan + groupings[position][stop], stop
    return plan


@dataclass
class _Job:
    kernel: Kernel
    pieces: list  # the kernel without dilation: one piece, or one for each phase
    last_reader: float  # as a position among the jobs, counted from their end


def _jobs(kernels: list[Kernel], target: Target) -> list[_Job]:
    """The kernels whose outputs are used."""
    jobs: list[_Job] = []
    readers: dict[Storage, list[tuple[int, View]]] = {}
    for kernel in reversed(kernels):
        output = kernel.output
        users: list[float] = [index for index, view in readers.get(output.storage, []) if view.may_overlap(output)]
        users += [math.inf] * (output.storage.region != WORKSPACE)
        if users:
            pieces: list = phases.split(kernel, target) if isinstance(kernel, Window) else [kernel]
            jobs.append(_Job(kernel, pieces, max(users)))
            for view in (view for piece in pieces for view in piece.reads):
                readers.setdefault(view.storage, []).append((-len(jobs), view))
    return jobs[::-1]


class Planner:
    """With `fast` off, each layer runs alone and in its plain form, which is nearest to AMD's habits."""

    def __init__(self, kernels: list[Kernel], target: Target, fast: bool) -> None:
        self.target, self.fast = target, fast
        kernels = interleaved(paired_rows(stepwise_pools(kernels, target), target), target) if fast else kernels
        self.jobs, self._search = _jobs(kernels, target), TaskSearch(target, fast)
        self._kernels_of = Counter(job.kernel.layer for job in self.jobs)

    def _family(self, pieces: list[Window], pack: bool) -> list[Task] | None:
        """Phases that use the same taps. They may share a task, and so the loading of its weights."""
        classes = phases.by_geometry(pieces)
        plain: list[Instances] = [[[piece] for piece in alike] for alike in classes]
        options = [self._tasks([plain])]
        if pack:
            stacked = [phases.packed(alike, self.target) or own for alike, own in zip(classes, plain)]
            gathered = phases.by_geometry(phases.gathered(pieces, self.target))
            options += [self._tasks([stacked]), self._tasks([[[[p] for p in own] for own in gathered]])]
            if len(classes) > 1 and stacked != plain:
                for together in ([classes], [[alike] for alike in classes]):
                    parts = [part for own in together for part in phases.bankfuls(own, self.target)]
                    options.append(self._tasks([[part] for part in parts]))
        return min(options, key=_cycles)

    def _tasks(self, groups: list[list[Instances]]) -> list[Task] | None:
        tasks = [self._search.best(parts) for parts in groups]
        return list(filter(None, tasks)) if all(tasks) else None

    def _phased(self, pieces: list[Window], pack: bool) -> list[Task] | None:
        families: dict[object, list[Window]] = {}
        for piece in pieces:
            families.setdefault(piece.filters, []).append(piece)
        tasks = [self._family(family, pack) for family in families.values()]
        return [task for own in tasks if own for task in own] if all(tasks) else None

    def _products(self, kernel: Products) -> list[Task] | None:
        """Flattened on either schedule: a matrix is one row high, which would leave all lanes but one idle."""
        return self._tasks([[[forms.flattened([window], self.target) or [window] for window in kernel.windows]]])

    def _together(self, start: int, stop: int) -> list[Task] | None:
        jobs = self.jobs[start:stop]
        if products := [job.kernel for job in jobs if isinstance(job.kernel, Products)]:
            return self._products(products[0]) if len(jobs) == 1 else None
        if any(len(job.pieces) > 1 for job in jobs):
            return self._phased(jobs[0].pieces, self.fast) if len(jobs) == 1 else None
        kernels = [job.pieces[0] for job in jobs]
        stored = frozenset(index for index, job in enumerate(jobs) if len(self.jobs) + job.last_reader >= stop)
        variants: list[list[Kernel] | None] = [kernels]
        if self.fast:
            first = forms.augmented(kernels[0], self.target)
            variants += [forms.flattened(kernels, self.target), [first, *kernels[1:]] if first else None]
            variants += thin.folded_forms(kernels, self.target)
        tasks = [self._search.best([[variant]], stored) for variant in variants if variant]
        return [min(filter(None, tasks), key=lambda task: task.cycles)] if any(tasks) else None

    def _last_resort(self, job: _Job) -> list[Task]:
        is_window = isinstance(job.kernel, Window)
        tasks = self._phased(phases.row_by_row(job.pieces, self.target), pack=False) if is_window else None
        if tasks is None:
            raise OffloadError(f"Layer {job.kernel.layer!r} does not fit {self.target}: {self._search.refusal}.")
        return tasks

    def _follows(self, start: int, position: int) -> bool:
        """Whether a kernel only finishes, value by value, what those from `start` on have made.

        The phases of a layer that has very many are also bundled, or there would be too many groupings to try.
        """
        kernel = self.jobs[position].kernel
        if kernel.layer == self.jobs[start].kernel.layer and self._kernels_of[kernel.layer] > _MANY_PHASES:
            return True
        simple = forms.is_channelwise(kernel) and forms.is_pointwise(kernel)
        made = [job.kernel.output for job in self.jobs[start:position]]
        reads = any(view.may_overlap(output) for view in kernel.inputs for output in made)
        return simple and reads and kernel.output.shape[2] >= self.target.channels

    def _cuts(self) -> list[int]:
        """Where tasks may start. Between two cuts is a unit, such as a convolution with the ramps of its activation."""
        cuts = [0]
        while cuts[-1] < len(self.jobs):
            start, stop = cuts[-1], cuts[-1] + 1
            while self.fast and stop < min(len(self.jobs), start + _LONGEST_UNIT) and self._follows(start, stop):
                stop += 1
            while stop > start + 1 and not self._together(start, stop):
                stop -= 1
            cuts.append(stop)
        return cuts

    def _stops(self, cuts: list[int]) -> list[int]:
        """Where a task of several units from the first cut may stop. It takes further layers whole."""
        layers = [self.jobs[cut].kernel.layer for cut in cuts[:-1]] + [None]
        stops = [cuts[i] for i in range(2, len(cuts)) if layers[i] != layers[i - 1] or layers[i] == layers[0]]
        return [stop for stop in stops[: _LONGEST_RUN - 1] if stop - cuts[0] <= _MOST_KERNELS]

    def _groupings(self, progress: Callable[[float], None]) -> _Groupings:
        cuts, count = self._cuts(), len(self.jobs)
        groupings: _Groupings = {}
        least = {count: {count: 0.0}}  # cycles from each cut to the end, and to those within a short run of it

        def add(start: int, stop: int, tasks: list[Task]) -> None:
            groupings[start][stop], cycles, own = tasks, _cycles(tasks), least[start]
            for end, rest in least[stop].items():
                if end - start <= _SHORT_RUN or end == count:
                    own[end] = min(own.get(end, math.inf), cycles + rest)

        for index, start in reversed(list(enumerate(cuts[:-1]))):
            progress(1 - start / count)
            first, further = cuts[index + 1], self._stops(cuts[index:]) if self.fast else []
            alone = self._together(start, first) or self._last_resort(self.jobs[start])
            groupings[start], least[start], losses = {}, {start: 0.0}, 0
            add(start, first, alone)
            for stop in further:
                tasks = self._together(start, stop)
                if tasks is None:
                    break
                add(start, stop, tasks)
                # A long run is slow to plan, so it also loses by stopping at a bad place for the rest to start.
                apart = least[start].get(stop, least[start][count] - least[stop][count])
                losses = losses + 1 if _cycles(tasks) > _LOSING * apart else 0
                if losses == 2 and len(cuts) > _FEW_UNITS:
                    break
        return groupings

    def plan(self, progress: Callable[[float], None]) -> list[Task]:
        """Of the cheapest paths by several mixes of the rulers, the one whose slower ruler gives the least."""
        groupings = self._groupings(progress)
        plans = [_cheapest_path(groupings, share) for share in _CAUTIOUS_SHARES]
        return min(plans, key=lambda plan: max(sum(task.estimates[ruler] for task in plan) for ruler in (0, 1)))
