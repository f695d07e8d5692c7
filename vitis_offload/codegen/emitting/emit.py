"""Turns a plan into instructions, in an order that would be right on a machine with one engine."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator

from vitis_offload.codegen.emitting import ordering
from vitis_offload.codegen.emitting.banks import FeatureBanks
from vitis_offload.codegen.emitting.ddr import Constants
from vitis_offload.codegen.parameters import ParameterLoader
from vitis_offload.codegen.planning.dataflow import Buffer, BufferUse, Dataflow, Step
from vitis_offload.codegen.planning.plan import Part, Task
from vitis_offload.codegen.planning.planes import Layout
from vitis_offload.codegen.planning.slack import with_slack
from vitis_offload.codegen.planning.tiling import Placement, Rounds, Slot, Strips
from vitis_offload.codegen.reshaping import forms
from vitis_offload.dpu.addressing import TRIP_BASES
from vitis_offload.dpu.isa import CONV, CONV_LIKE_MODES, LOAD, SAVE, Instruction, field_limit
from vitis_offload.dpu.target import Target
from vitis_offload.graph.kernels import Copy, Elementwise, Window
from vitis_offload.graph.views import CONSTANTS, View

_MAX_DDR_STEP = field_limit("LOAD", "jump_read")
# Filters are taken in batches of this share of a bank through all of a round's rows, so the next batch loads meanwhile.
_BATCH_SHARE = 1 / 4
_MUCH_STORED = 1 / 4  # of the lines that a task fetches
_SHORT_FETCH = 200  # lines


def _shift_code(shift: int, zero: int) -> int:
    return shift + zero if shift > 0 else -shift


def _stages(flow: Dataflow) -> dict[Step, int]:
    """A stage is one step of the conv engine, with those of the misc engine that follow it."""
    return dict(zip(flow.steps, itertools.accumulate(int(step.engine == CONV) for step in flow.steps)))


def _fetch_lines(flow: Dataflow, strips: int) -> float:
    """How long a LOAD should be. A SAVE waits for a whole one, so where there is much to store, they take turns."""

    def lines(engine: int) -> int:
        views = [step.view for step in flow.steps if step.engine == engine]
        return sum(view.height * view.width * flow.target.lines(view.shape[2]) for view in views)

    if lines(SAVE) < _MUCH_STORED * lines(LOAD):
        return math.inf
    return max(_SHORT_FETCH, 2 * lines(SAVE) / sum(store.view.height * strips for store in flow.stores))


def _flows(task: Task, target: Target) -> Iterator[tuple[Part, Dataflow, bool]]:
    """Each chunk of each instance, in order, and whether it is of the first chunk."""
    total = task.parts[0].instances[0][0].output.shape[2]
    for channels, part in itertools.product(forms.chunks(total, task.chunk or total), task.parts):
        for kernels in part.instances:
            chunk = [forms.chunked(kernel, channels) for kernel in kernels] if task.chunk else kernels
            yield part, Dataflow(chunk, part.stored, target, task.on_conv), channels.start == 0


class _Strip:
    """Addresses in the rings while one strip streams through them."""

    def __init__(
        self, flow: Dataflow, placements: list[Placement], turns: list[int], origins: list[int], banks: FeatureBanks
    ) -> None:
        self.flow, self.banks = flow, banks
        self._rings = dict(zip(flow.buffers, zip(placements, turns, origins)))

    def placement(self, buffer: Buffer) -> Placement:
        return self._rings[buffer][0]

    def locate(self, buffer: Buffer, view: View, row: int, column: int, trip: int = 0) -> tuple[int, int, int]:
        """(bank, the line of the bank's first row, which of its rows this is). Padding has an address too."""
        placement, turn, origin = self._rings[buffer]
        stacked, within = divmod(row + buffer.skew, buffer.stack)
        band, bank = divmod(stacked, self.flow.target.rows)
        band = min(max(band + trip, 0), self.flow.bands(buffer) - 1)
        slot: Slot = placement.slots[(turn + band) % len(placement.slots)]
        if not trip:
            self.banks.touch(slot, placement.row_lines * buffer.stack)
        line = slot.line + (column - origin) * self.flow.pitch(buffer) + self.flow.first_line(buffer, view)
        return slot.group * self.flow.target.rows + bank, line % self.flow.target.bank_depth, within

    def row_step(self, buffer: Buffer) -> int:
        return self.placement(buffer).row_lines if buffer.stack > 1 else 1


class Emitter:
    def __init__(self, target: Target, constants: Constants, fast: bool) -> None:
        self.target, self._depth, self._fast = target, target.bank_depth, fast
        self.instructions: list[Instruction] = []
        self.layers: list[str] = []  # whose work each instruction is
        self.streams: list[int] = []
        self._layer, self._stream, self._stage = "", 0, 0
        self._inits: dict[str, dict[str, int]] = {}
        self._banks = FeatureBanks(target.bank_depth)
        self._parameters = ParameterLoader(target, constants.address, self._add, merge=fast)

    def _add(self, instruction: Instruction) -> None:
        self.instructions.append(instruction)
        self.layers.append(self._layer)
        fields, stream = instruction.fields, self._stream
        if instruction.engine == LOAD and fields["bank_id"] >= self.target.weight_bank:
            # Weights that are a tensor load in turn with the feature maps, since they too must follow its SAVEs.
            stream = ordering.PARAMETER_STREAM if fields["reg_id"] == CONSTANTS else ordering.stream(LOAD, 0)
        self.streams.append(stream)

    def _init(self, op: str, fields: dict[str, int]) -> None:
        if self._inits.get(op) != fields:
            self._inits[op] = fields
            self._add(Instruction(op, **fields))

    def emit(self, plan: list[Task], progress: Callable[[float], None]) -> None:
        tasks = [list(_flows(task, self.target)) for task in plan]
        steps = [step for flows in tasks for _, flow, _ in flows for step in flow.steps]
        self._layout = Layout(steps if self._fast else [], self.target)
        for index, flows in enumerate(tasks):
            progress(index / len(plan))
            rings: dict[int, tuple[list[Placement], list[int]]] = {}
            for part, flow, first_chunk in flows:
                if id(part) not in rings:  # one part at a time has the banks
                    placements = with_slack(flow, part.tiling) if self._fast else part.tiling.placements
                    rings = {id(part): (self._banks.turned(flow, placements), [0] * len(flow.buffers))}
                self._run(flow, part, *rings[id(part)], first_chunk)
            self._stage += max(_stages(flow).values()) + 1

    def _run(
        self, flow: Dataflow, part: Part, placements: list[Placement], turns: list[int], first_chunk: bool
    ) -> None:
        strips, rounds = Strips(flow, part.tiling.strips), Rounds(flow, part.tiling.bands)
        streams = {step: ordering.stream(step.engine, self._stage + stage) for step, stage in _stages(flow).items()}
        fetch_lines = _fetch_lines(flow, strips.count) if self._fast else math.inf
        for index in range(strips.count):
            strip = _Strip(flow, placements, turns, [int(strips.origins[b][index]) for b in flow.buffers], self._banks)
            for turn, step in itertools.product(range(rounds.count), flow.steps):
                rows, columns = rounds.rows(step, turn), strips.columns(step, index)
                self._layer, self._stream = step.kernel.layer, streams[step]
                if not rows or (
                    step.engine == LOAD and not first_chunk and step.buffer and strip.placement(step.buffer).kept
                ):
                    continue
                if step.engine in (LOAD, SAVE):
                    for channel, piece in self._layout.pieces(step.view):
                        self._transfer(strip, step, piece, channel, rows, columns, fetch_lines)
                elif isinstance(step.kernel, Window):
                    (self._conv if step.engine == CONV else self._alu)(strip, step, step.kernel, rows, columns)
                elif isinstance(step.kernel, Elementwise):
                    self._elementwise(strip, step, step.kernel, rows, columns)
            for position, (buffer, placement) in enumerate(zip(flow.buffers, placements)):
                turns[position] += 0 if placement.kept else flow.bands(buffer)

    def _mask(self, view: View, columns: range) -> dict[str, int]:
        """The fields that zero an augmented load's margins."""
        before, after = view.margins
        fields = {"pad_start": max(0, before - columns.start * view.step)} if before else {}
        beyond = (
            [over for x in columns[-32:] if (over := after - (view.width - 1 - x) * view.step) > 0] if after else []
        )
        if beyond:
            spare = -len(view.channels) % self.target.channels
            fields |= {"pad_idx": len(beyond), "pad_end": beyond[0] + spare}
        return fields

    def _transfer(
        self, strip: _Strip, step: Step, view: View, channel: int, rows: range, columns: range, fetch_lines: float
    ) -> None:
        """`view` is the piece of the step's view that starts at `channel`."""
        jump = view.step * view.pitch
        buffer, held = (step.buffer, step.view) if step.buffer else step.reads[0][:2]
        if view.shape != step.view.shape:
            held = held.pick(channels=range(channel, channel + view.shape[2]))
        pitch, row_lines = strip.flow.pitch(buffer), strip.placement(buffer).row_lines
        count = 1 if jump <= _MAX_DDR_STEP else len(columns)
        if step.engine == LOAD and view.margins == (0, 0):
            count = max(count, round(len(columns) * min(1, self.target.lines(view.shape[2]) / fetch_lines)))
        edges = [len(columns) * index // count for index in range(count + 1)]
        runs = [(start, stop - start) for start, stop in itertools.pairwise(edges)]
        jump = min(jump, _MAX_DDR_STEP)
        if step.engine == LOAD:
            op, fields = "LOAD", {"jump_read": jump, "jump_write": pitch, **self._mask(view, columns)}
        else:
            reduce = step.kernel.reduce if isinstance(step.kernel, Copy) else 0
            op, fields = "SAVE", {"jump_read": pitch, "jump_write": jump, "argmax": reduce}
        fields |= {"channel": held.shape[2], "reg_id": view.storage.region}
        for row in rows:
            bank, line, within = strip.locate(buffer, held, row, columns.start)
            for x, length in runs:
                bank_addr = (line + within * row_lines + x * pitch) % self._depth
                ddr_addr = view.address(row, columns) + x * view.step * view.pitch
                self._add(
                    Instruction(op, bank_id=bank, bank_addr=bank_addr, length=length, ddr_addr=ddr_addr, **fields)
                )

    def _passes(self, strip: _Strip, step: Step, rows: range) -> list[range]:
        """Runs of rows for one instruction each; none crosses a band."""
        band, lanes = self.target.rows, strip.flow.lanes(step)
        bands = [rows[start : start + band] for start in range(0, len(rows), band)]
        return [rows[start : start + lanes] for rows in bands for start in range(0, len(rows), lanes)]

    def _window(
        self, strip: _Strip, step: Step, kernel: Window, rows: range, columns: range
    ) -> tuple[dict[str, int], dict[str, int]]:
        """The fields that CONV and ALU have in common: those of the INIT, and those of the instruction."""
        port: BufferUse = step.reads[0]
        assert step.buffer is not None
        (height, width), (stride_h, stride_w) = kernel.size, kernel.stride
        top, left = rows.start * stride_h - kernel.pad[0], columns.start * stride_w - kernel.pad[1]
        trips = [strip.locate(port.buffer, port.view, top, left, trip) for trip in range(len(TRIP_BASES))]
        bank_out, line_out, within_out = strip.locate(step.buffer, step.view, rows.start, columns.start)
        init = {
            "kernel_h": height,
            "kernel_w": width,
            "stride_h": stride_h,
            "stride_w": stride_w,
            "stride_offset_in": trips[0][2],
            "jump_read": strip.flow.pitch(port.buffer),
            "jump_read_endl": strip.row_step(port.buffer),
            "stride_out": step.buffer.stack,
            "stride_offset_out": within_out,
            "jump_write": strip.flow.pitch(step.buffer),
            "jump_write_endl": strip.row_step(step.buffer),
        }
        if kernel.filters:
            filters = kernel.filters
            init |= {
                "shift_cut": filters.shift_cut,
                "shift_bias": filters.shift_bias,
                "act_type": int(filters.activation),
            }
        fields = {
            **{name: line for name, (_, line, _) in zip(TRIP_BASES, trips)},
            "bank_id_in": trips[0][0],
            "bank_id_out": bank_out,
            "bank_addr_out": line_out,
            "pad_top": max(0, -top),
            "pad_left": max(0, -left),
            # Not counts: the last real row and column within the last position of the kernel.
            "pad_bottom": min(height - 1, port.view.height - 1 - top - (len(rows) - 1) * stride_h),
            "pad_right": min(width - 1, port.view.width - 1 - left - (len(columns) - 1) * stride_w),
        }
        return init, fields

    def _conv(self, strip: _Strip, step: Step, kernel: Window, rows: range, columns: range) -> None:
        filters, width = kernel.filters, self.target.channels
        assert filters is not None
        firsts, counts = reaches = strip.flow.reaches(kernel)
        batch = max(1, int(_BATCH_SHARE * self._depth) // (filters.taps * max(counts)))
        bias = self._parameters.bias(filters)
        for start, part in itertools.product(range(0, len(counts), batch), self._passes(strip, step, rows)):
            init, common = self._window(strip, step, kernel, part, columns)
            for block in range(start, min(start + batch, len(counts))):
                first, lines = firsts[block], counts[block]
                channels = range(kernel.inputs[0].shape[2])[first * width : (first + lines) * width]
                weights = self._parameters.block(filters, block, reaches, kernel.inputs[0].shape[2])
                weights += kernel.first_filter_row * kernel.size[1] * lines
                fields = common | {name: (common[name] + first) % self._depth for name in TRIP_BASES}
                fields["bank_addr_out"] = (common["bank_addr_out"] + block) % self._depth
                self._init("CONVINIT", init | {"valid_pixel_parallel": len(part)})
                self._add(
                    Instruction(
                        "CONV",
                        length=len(columns),
                        channel_group=lines,
                        channel_offset=lines * width - len(channels),
                        bank_addr_weights=weights % self._depth,
                        bank_addr_bias=(bias + block) % self._depth,
                        **fields,
                    )
                )
                self._banks.clock += len(columns) * lines * kernel.size[0] * kernel.size[1]

    def _alu(self, strip: _Strip, step: Step, kernel: Window, rows: range, columns: range) -> None:
        channels = step.view.shape[2]
        lines = self.target.lines(channels)
        shape = {"length": len(columns), "channel_group": lines, "channel_offset": -channels % self.target.channels}
        parameters = {}
        if kernel.filters:
            weights = self._parameters.depthwise(kernel.filters) + kernel.first_filter_row * kernel.size[1] * lines
            parameters = {
                "bank_addr_weights": weights % self._depth,
                "bank_addr_bias": self._parameters.bias(kernel.filters),
            }
            arithmetic = {"jump_read_weights": lines}
        elif kernel.mode in CONV_LIKE_MODES:
            arithmetic = {"shift_bias": kernel.operand, "shift_cut": kernel.shift}
        else:
            arithmetic = {"multi_factor": kernel.operand, "shift_cut": _shift_code(kernel.shift, 8)}
        for part in self._passes(strip, step, rows):
            init, fields = self._window(strip, step, kernel, part, columns)
            self._init("ALUINIT", init | shape | arithmetic | {"exec_mode": int(kernel.mode)})
            self._add(Instruction("ALU", valid_pixel_parallel=len(part), **fields, **parameters))
            self._banks.clock += len(columns) * lines * kernel.size[0] * kernel.size[1]

    def _elementwise(self, strip: _Strip, step: Step, kernel: Elementwise, rows: range, columns: range) -> None:
        assert step.buffer is not None
        lines = self.target.lines(step.view.shape[2])
        for part in self._passes(strip, step, rows):
            for index, (port, shift) in enumerate(zip(step.reads, kernel.read_shifts)):
                stride = step.geometry(port, 1).stride  # 0 for an operand that is repeated along the row
                bank, line, _ = strip.locate(port.buffer, port.view, part.start, columns.start * stride)
                jump = strip.flow.pitch(port.buffer) * stride
                self._add(
                    Instruction(
                        "ELEWINIT", id=index, bank_id_in=bank, bank_addr_in=line, jump_read=jump, shift_read=shift
                    )
                )
            bank, line, _ = strip.locate(step.buffer, step.view, part.start, columns.start)
            self._add(
                Instruction(
                    "ELEW",
                    num=len(step.reads),
                    elew_type=int(kernel.multiply),
                    act_type=int(kernel.relu),
                    shift_write=_shift_code(kernel.shift, 16),
                    length=len(columns),
                    valid_pixel_parallel=len(part),
                    channel_group=lines,
                    bank_id_out=bank,
                    bank_addr_out=line,
                    jump_write=strip.flow.pitch(step.buffer),
                )
            )
            self._banks.clock += len(columns) * lines
