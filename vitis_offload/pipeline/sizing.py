"""For someone who designs a board: a model on each size of DPU, and what reaches a frame rate."""

from __future__ import annotations

import math
from collections.abc import Callable

from vitis_offload.bundle.reports import Sized
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.errors import OffloadError, first_line
from vitis_offload.media.preprocess import image_size, takes_images
from vitis_offload.pipeline.analysis import Analysis
from vitis_offload.report.reaching import Reaching, SizedInput

_STEPS = (32, 64)  # that an input's sides are multiples of: the first, unless the model refuses it
_LARGEST_SIDES = (1920, 1088)  # a 1080p frame's, rounded up to those
_GUESSES = 3
_SKIPPED_WORK = 2  # multiplications by padding are skipped, which may halve them

# What one core takes of the FPGA, from AMD's PG338: LUTs, DSP slices, and block RAMs with low and with high RAM usage.
_FOOTPRINTS = {
    "B512": (26_922, 118, 72, 88),
    "B800": (29_721, 166, 90, 108),
    "B1024": (34_074, 230, 104, 136),
    "B1152": (32_169, 222, 121, 143),
    "B1600": (38_418, 326, 126, 162),
    "B2304": (42_127, 438, 165, 209),
    "B3136": (46_714, 566, 208, 260),
    "B4096": (52_161, 710, 255, 315),
}


def _on_size(analysis: Analysis, name: str) -> Sized:
    report, (luts, dsps, *block_rams) = analysis.on(resolve_target(name)).report(suggesting=False), _FOOTPRINTS[name]
    return {
        "size": name,
        "subgraphs": len(report["subgraphs"]),
        "estimate": report["estimate"],
        "stream": report["stream"],
        "luts": luts,
        "dsps": dsps,
        "block_rams": block_rams,
    }


def on_each_size(analysis: Analysis) -> list[Sized]:
    return [_on_size(analysis, name) for name in _FOOTPRINTS]


def _smallest_dpu(analysis: Analysis, fps: float) -> Sized:
    """Or else the largest. One that is too slow even with every multiplier busy is not planned."""
    *smaller, largest = _FOOTPRINTS
    work = sum(subgraph.graph.multiplications for subgraph in analysis.partition.subgraphs)
    for name in smaller:
        target = resolve_target(name)
        could = target.milliseconds(work // (target.rows * target.channels**2)) <= _SKIPPED_WORK * 1000 / fps
        if could and (found := _on_size(analysis, name))["stream"]["estimated_fps"] >= fps:
            return found
    return _on_size(analysis, largest)


def _sized(analysis: Analysis) -> SizedInput:
    return {"shape": list(analysis.model.examples[0].shape), "stream": analysis.report(suggesting=False)["stream"]}


def _shapes(shape: tuple[int, ...], step: int) -> list[tuple[int, ...]]:
    """In about the same proportions, from the smallest up."""
    size, first, shapes = image_size(shape), 2 if shape[1] in (1, 3) else 1, []
    for longer in range(step, _LARGEST_SIDES[0] + 1, step):
        sides = [step * max(1, round(side * longer / max(size) / step)) for side in size]
        if min(sides) <= _LARGEST_SIDES[1]:
            shapes.append((*shape[:first], *sides, *shape[first + 2 :]))
    return shapes


class _InputSearch:
    """Each try imports the model again, so the next is guessed from the last: time goes roughly with the pixels."""

    def __init__(self, given: SizedInput, at_shape: Callable[[tuple[int, ...]], Analysis], fps: float) -> None:
        self.tried, self._at_shape, self._fps = [given], at_shape, fps

    def best(self) -> SizedInput | None:
        quick = (found for found in self.tried if found["stream"]["estimated_fps"] >= self._fps)
        return max(quick, key=lambda found: math.prod(found["shape"]), default=None)

    def run(self, shapes: list[tuple[int, ...]]) -> None:
        while True:
            last, best = self.tried[-1], self.best()
            slow = [math.prod(x["shape"]) for x in self.tried if x["stream"]["estimated_fps"] < self._fps]
            least, most = math.prod(best["shape"]) if best else 0, min(slow, default=math.inf)
            if not (left := [shape for shape in shapes if least < math.prod(shape) < most]):
                return
            guess = math.prod(last["shape"]) * last["stream"]["estimated_fps"] / self._fps
            if len(self.tried) > _GUESSES:  # a part of the time does not go with the pixels
                guess = math.prod(left[len(left) // 2])
            self.tried.append(_sized(self._at_shape(min(left, key=lambda shape: abs(math.prod(shape) - guess)))))


def _largest_input(search: _InputSearch, shape: tuple[int, ...]) -> str:
    """Returns what else than the rate ended the search."""
    for step in _STEPS:
        try:
            search.run(shapes := _shapes(shape, step))
        except OffloadError as error:
            refusal = first_line(error)
            continue
        is_capped = (best := search.best()) and math.prod(best["shape"]) >= math.prod(shapes[-1])
        return "Nothing larger than a 1080p frame was tried." if is_capped else ""
    return f"Another size was refused: {refusal}"


def reaching(analysis: Analysis, at_shape: Callable[[tuple[int, ...]], Analysis], fps: float) -> Reaching:
    """`at_shape` gives the same model with another input."""
    given, dpu, (first, *others) = _sized(analysis), _smallest_dpu(analysis, fps), analysis.model.examples
    search, is_enough = _InputSearch(given, at_shape, fps), dpu["stream"]["estimated_fps"] >= fps
    limit = "Only a model with one input, an image, is tried at other sizes."
    if takes_images(first.shape) and not others:
        limit = _largest_input(search, first.shape)
    return {
        "model": analysis.model.name,
        "fps": fps,
        "target": analysis.options.target.name,
        "given_input": given,
        "smallest_dpu": dpu if is_enough else None,
        "largest_dpu": None if is_enough else dpu,
        "largest_input": search.best(),
        "input_limit": limit,
    }
