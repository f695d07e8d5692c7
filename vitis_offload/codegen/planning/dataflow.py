"""Kernels that run together, wired through on-chip buffers: what is fetched, computed and stored.

A buffer holds a feature map in bands. A band is one trip round a group's banks, with `stack` consecutive rows in each
bank, because that is how an instruction with that vertical stride reads its window.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from vitis_offload.codegen.limits import Unfit, at_most
from vitis_offload.codegen.parameters import block_reaches
from vitis_offload.codegen.planning.engines import engines_for
from vitis_offload.codegen.reshaping.forms import filters_of
from vitis_offload.dpu.addressing import TRIP_BASES
from vitis_offload.dpu.isa import CONV, LOAD, MISC, SAVE, field_limit
from vitis_offload.dpu.target import Target
from vitis_offload.graph.kernels import Copy, Elementwise, Kernel, Window
from vitis_offload.graph.views import View


@dataclass(eq=False)
class Buffer:
    view: View  # the part of DDR that it stands for
    stack: int = 1
    skew: int = 0  # rows left empty at the top, so that the padded window starts in the first bank
    writers: list[Step] = field(default_factory=list)
    readers: list[tuple[Step, BufferUse]] = field(default_factory=list)

    @property
    def is_fetched(self) -> bool:
        return all(writer.engine == LOAD for writer in self.writers)


class BufferUse(NamedTuple):
    """A step's use of a buffer, and the steps that wrote what it uses."""

    buffer: Buffer
    view: View
    producers: tuple[Step, ...] = ()


class Geometry(NamedTuple):
    """Output i reads inputs i * stride - pad onwards, `size` of them."""

    size: int = 1
    stride: int = 1
    pad: int = 0


_POINTWISE, _REPEATED = Geometry(), Geometry(stride=0)


@dataclass(eq=False)
class Step:
    """A fetch (on the load engine), a store (save), or the kernel's own arithmetic."""

    engine: int
    kernel: Kernel
    view: View  # what it makes
    reads: list[BufferUse] = field(default_factory=list)
    buffer: Buffer | None = None  # where it writes, unless it is a store

    def geometry(self, port: BufferUse, axis: int) -> Geometry:
        kernel = self.kernel
        if self.engine != SAVE and isinstance(kernel, Window):
            return Geometry(kernel.size[axis], kernel.stride[axis], kernel.pad[axis])
        same = port.view.width == self.view.width if axis else len(port.view.rows) == len(self.view.rows)
        return _POINTWISE if same else _REPEATED


def _gaps(wanted: range, covered: list[range]) -> list[range]:
    gaps, at = [], wanted.start
    for span in sorted(covered, key=lambda span: span.start):
        gaps.append(range(at, span.start))
        at = max(at, span.stop)
    return [gap for gap in (*gaps, range(at, wanted.stop)) if gap]


class Dataflow:
    """`stored` holds the positions of the kernels whose outputs are needed in DDR.

    `on_conv` holds those of the depthwise convolutions that are to run on the conv engine.
    """

    def __init__(
        self, kernels: list[Kernel], stored: Collection[int], target: Target, on_conv: Collection[int]
    ) -> None:
        self.target = target
        self.steps: list[Step] = []
        self._fetches: dict[tuple[View, int], Step] = {}
        for position, kernel in enumerate(kernels):
            engines = engines_for(kernel, target)
            step = Step(engines[-1] if position in on_conv else engines[0], kernel, kernel.output)
            step.reads = [self._port(kernel, view) for view in kernel.inputs]
            self._add(step)
            if step.engine != SAVE and position in stored:
                self._add(Step(SAVE, kernel, kernel.output, [BufferUse(step.buffer, kernel.output, (step,))]))  # type: ignore[arg-type]
        self.buffers = list(dict.fromkeys(step.buffer for step in self.steps if step.buffer))
        for step in self.steps:
            # Buffers have been merged since the ports were made.
            step.reads = [port._replace(buffer=port.producers[0].buffer) for port in step.reads]  # type: ignore[arg-type]
            for port in step.reads:
                port.buffer.readers.append((step, port))
        for buffer in self.buffers:
            self._lay_out(buffer)
        for step in self.steps:
            self._check(step)

    def _add(self, step: Step) -> Step:
        if step.engine != SAVE:
            step.buffer = step.buffer or Buffer(step.view)
            step.buffer.writers.append(step)
        self.steps.append(step)
        return step

    def _port(self, kernel: Kernel, view: View) -> BufferUse:
        def made_here(step: Step) -> bool:
            return step.engine in (CONV, MISC) or (step.engine == SAVE and isinstance(step.kernel, Copy))

        makers = [step for step in self.steps if made_here(step) and step.view.may_overlap(view)]
        if not makers:
            key = (view, kernel.stride[0] if isinstance(kernel, Window) else 1)
            if key not in self._fetches:
                self._fetches[key] = self._add(Step(LOAD, kernel, view))
            return BufferUse(self._fetches[key].buffer, view, (self._fetches[key],))  # type: ignore[arg-type]
        if any(step.engine == SAVE or not step.view.same_pixels(view) for step in makers):
            raise Unfit("it reads a map in another order than it is made in")
        # The parts of a concat share one buffer; those made earlier are fetched into it.
        buffer = Buffer(view)
        buffer.writers = list(dict.fromkeys(w for step in makers if step.buffer for w in step.buffer.writers))
        for writer in buffer.writers:
            writer.buffer = buffer
        for gap in _gaps(view.channels, [w.view.channels for w in buffer.writers if w.view.may_overlap(view)]):
            self._add(Step(LOAD, kernel, replace(view, channels=gap), buffer=buffer))
        return BufferUse(buffer, view, tuple(writer for writer in buffer.writers if writer.view.may_overlap(view)))

    def _lay_out(self, buffer: Buffer) -> None:
        spans = [writer.view.channels for writer in buffer.writers]
        first = min(span.start for span in spans)
        buffer.view = replace(buffer.view, channels=range(first, max(span.stop for span in spans)))
        spans += [port.view.channels for _, port in buffer.readers]
        windows = [step.geometry(port, 0) for step, port in buffer.readers if step.engine != SAVE]
        stacks = {window.stride for window in windows} or {1}
        at_most(1, len(stacks), "vertical strides on one buffer")
        if any((span.start - first) % self.target.channels for span in spans):
            raise Unfit("a part of a buffer starts in the middle of a line")
        at_most(field_limit("LOAD", "jump_write"), self.pitch(buffer), "lines between pixels")
        (buffer.stack,) = stacks
        # An ELEW has one base address, so its rows must not cross from one band to the next.
        if buffer.is_fetched and not any(isinstance(step.kernel, Elementwise) for step, _ in buffer.readers):
            buffer.skew = max([0] + [window.pad for window in windows])
        for writer in buffer.writers:
            most = 1 if isinstance(writer.kernel, Elementwise) else self.target.max_output_stride(writer.engine == CONV)
            # A stack that does not divide a pass would make its output wrap round the banks, which AMD never does.
            if writer.engine != LOAD and (buffer.stack > most or self.target.rows % buffer.stack):
                raise Unfit(f"its engine cannot write {buffer.stack} rows to a bank")

    def _check(self, step: Step) -> None:
        lines = self.target.lines(step.reads[0].view.shape[2] if step.engine == SAVE else step.view.shape[2])
        if step.engine == LOAD:
            return
        filters = filters_of(step.kernel)
        at_most(self.target.max_lines, lines, "lines in a pixel")
        if step.engine == MISC and filters:
            at_most(self.target.bank_depth, filters.taps * lines, "lines of depthwise weights")
        if step.engine == SAVE:
            return
        lanes, banks = self.lanes(step), self.target.rows
        for port in step.reads:
            size, stride, pad = step.geometry(port, 0)
            for row in range(0, min(banks, step.view.height), lanes):
                top = row * stride - pad + port.buffer.skew
                bottom = top + (min(lanes, step.view.height - row) - 1) * stride + size - 1
                trips = bottom // (stride * banks) - top // (stride * banks) + 1
                at_most(len(TRIP_BASES), trips, "trips round the banks")

    def lanes(self, step: Step) -> int:
        """Rows that one of its instructions makes."""
        return self.target.rows if step.engine == CONV else self.target.alu_rows

    def pitch(self, buffer: Buffer) -> int:
        return self.target.lines(len(buffer.view.channels))

    def first_line(self, buffer: Buffer, view: View) -> int:
        return (view.channels.start - buffer.view.channels.start) // self.target.channels

    def band_rows(self, buffer: Buffer) -> int:
        return buffer.stack * self.target.rows

    def bands(self, buffer: Buffer) -> int:
        return -(-(buffer.view.height + buffer.skew) // self.band_rows(buffer))

    @cached_property
    def joined(self) -> list[bool]:
        return [self._spans_bands(buffer) for buffer in self.buffers]

    def _spans_bands(self, buffer: Buffer) -> bool:
        """Whether one instruction reads two of its bands, which must then be in the same group of banks."""
        windows = (step.geometry(port, 0) for step, port in buffer.readers if step.engine != SAVE)
        return self.bands(buffer) > 1 and any(not 0 <= buffer.skew - w.pad <= buffer.stack - w.size for w in windows)

    def reaches(self, kernel: Window) -> tuple[list[int], list[int]]:
        assert kernel.filters is not None
        return block_reaches(kernel.filters, self.target.channels)

    @cached_property
    def stores(self) -> list[Step]:
        return [step for step in self.steps if step.engine == SAVE]
