"""The thin parts of a concat, kept apart in DDR.

Side by side in each pixel, a thin part moves as one short run of bytes for every pixel. In a plane of its own it moves
as whole rows, and only a reader of several parts pays, with one transfer for each.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import replace

from vitis_offload.codegen.planning.dataflow import Step
from vitis_offload.codegen.reshaping.forms import filters_of
from vitis_offload.dpu.isa import LOAD, SAVE
from vitis_offload.dpu.target import Target
from vitis_offload.graph.views import WORKSPACE, Storage, View

_Planes = dict[range, Storage]  # by their channels


def _cut(storage: Storage, pitch: int, edges: list[int]) -> _Planes:
    pixels = storage.size // pitch
    return {
        range(start, stop): Storage(pixels * (stop - start), address=storage.address + pixels * start)
        for start, stop in itertools.pairwise(edges)
    }


def _pieces(view: View, planes: _Planes) -> list[tuple[int, View]]:
    pieces = []
    for channels, plane in planes.items():
        start, stop = max(channels.start, view.channels.start), min(channels.stop, view.channels.stop)
        if start < stop:
            own = range(start - channels.start, stop - channels.start)
            piece = replace(view, storage=plane, pitch=len(channels), channels=own)
            pieces.append((start - view.channels.start, piece))
    return pieces


def _cycles(views: Iterable[View], target: Target) -> float:
    return sum(
        view.height * (ruler.issue_cycles + ruler.transfer_cycles(view.width, view.shape[2], view.step * view.pitch))
        for view in views
        for ruler in target.rulers
    )


def _best_planes(storage: Storage, transfers: list[Step], target: Target) -> _Planes | None:
    views, pitch = [step.view for step in transfers], transfers[0].view.pitch
    if storage.size % pitch or any(view.pitch != pitch or view.channels.stop > pitch for view in views):
        return None
    saved = {step.view.channels for step in transfers if step.engine == SAVE}
    edges = {channels.start for channels in saved} | {channels.stop for channels in saved}
    # A transfer can be cut only between the lines that it fills.
    usable = [
        edge
        for edge in edges
        if not any(edge in view.channels and (edge - view.channels.start) % target.channels for view in views)
    ]
    planes = _cut(storage, pitch, sorted({0, pitch, *usable}))
    if len(planes) == 1:
        return None
    apart = _cycles((piece for view in views for _, piece in _pieces(view, planes)), target)
    return planes if apart < 0.9 * _cycles(views, target) else None


def likely_step(view: View, target: Target) -> int:
    """Bytes from pixel to pixel, for the planner: a part of whole lines will get a plane if it needs one."""
    whole = not view.channels.start % target.channels and not len(view.channels) % target.channels
    return view.step * (
        len(view.channels) if whole and view.storage.region == WORKSPACE and view.pitch > 1 else view.pitch
    )


class Layout:
    """Where the bytes of each view really lie. The storages must have their addresses."""

    def __init__(self, steps: list[Step], target: Target) -> None:
        by_storage: dict[Storage, list[Step]] = {}
        weights = {f.tensor.storage for step in steps if (f := filters_of(step.kernel)) and f.tensor}  # stay whole
        for step in (step for step in steps if step.engine in (LOAD, SAVE)):
            if step.view.storage.region == WORKSPACE and step.view.storage not in weights:
                by_storage.setdefault(step.view.storage, []).append(step)
        self._planes = {storage: _best_planes(storage, steps, target) for storage, steps in by_storage.items()}

    def pieces(self, view: View) -> list[tuple[int, View]]:
        """Each with the channel of the view at which it starts."""
        planes = self._planes.get(view.storage)
        return _pieces(view, planes) if planes else [(0, view)]
