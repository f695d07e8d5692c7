"""Where each instruction reads and writes, and the rules that a DPU does not enforce but relies on.

`resolve` joins each instruction with the INITs that govern it. The simulator and the hazard tracker both start here.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, Union

import numpy as np

from vitis_offload.dpu.isa import (
    CONV_LIKE_MODES,
    LOAD_CONSTANT,
    POINTWISE_MODES,
    WEIGHTED_MODES,
    Activation,
    AluMode,
    Instruction,
)
from vitis_offload.dpu.target import Target
from vitis_offload.errors import ProgramError

Fields = dict[str, int]
Lines = Union[slice, np.ndarray]
TRIP_BASES = ("bank_addr_in", "bank_addr_in_1", "bank_addr_in_2", "bank_addr_in_3")
_LARGEST_WINDOW_LINES = 1 << 18  # several times all the banks together


class Block(NamedTuple):
    """`pixels` runs of `width` lines, `step` apart, in each of some banks. `rows` says which window rows they are."""

    banks: slice
    start: int
    pixels: int
    step: int
    width: int
    rows: slice = slice(None)

    def lines(self, depth: int) -> Lines:
        return _lines(self.start % depth, self.pixels, self.step, self.width, depth)

    @property
    def span(self) -> int:
        return (self.pixels - 1) * self.step + self.width


@lru_cache(maxsize=4096)
def _lines(start: int, pixels: int, step: int, width: int, depth: int) -> Lines:
    end = start + (pixels - 1) * step + width
    if end <= depth and (step == width or pixels == 1):
        return slice(start, end)
    if end <= depth and width == 1 and step:
        return slice(start, end, step)
    return (start + np.arange(pixels)[:, None] * step + np.arange(width)).ravel() % depth


class Window(NamedTuple):
    """The padded input of a CONV or ALU. Only `columns` of the rows in the blocks hold data."""

    height: int
    width: int
    columns: slice


class Operation(NamedTuple):
    """An instruction that does work, with its INITs' fields merged into `fields`."""

    position: int
    op: str
    fields: Fields
    inputs: list[Block]
    outputs: list[Block]
    weights: Block | None = None
    bias: Block | None = None
    window: Window | None = None
    operands: list[tuple[int, list[Block]]] | None = None  # of an ELEW: each one's shift_read and blocks


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ProgramError(problem)


@lru_cache(maxsize=4096)
def _row_runs(first: int, stop: int, offset: int, stride: int, bank: int, target: Target) -> list[tuple]:
    """Split rows into runs that lie in consecutive banks: (trip, row within the bank, banks, rows)."""
    _require(bank < target.weight_bank, f"bank {bank} is not a feature-map bank")
    _require(offset < stride, f"stride offset {offset} is not below stride {stride}")
    count, runs = target.rows, []
    group = bank - bank % count
    for row in range(first, min(stop, first + stride)):
        slot, within = divmod(row + offset, stride)
        slot += bank % count
        while row < stop:
            trip, place = divmod(slot, count)
            run = min(count - place, (stop - row + stride - 1) // stride)
            banks = slice(group + place, group + place + run)
            runs.append((trip, within, banks, slice(row, row + (run - 1) * stride + 1, stride)))
            row += run * stride
            slot += run
    return runs


def _outputs(f: Fields, width: int, target: Target) -> list[Block]:
    stride, rows = f.get("stride_out", 1), f["valid_pixel_parallel"]
    _require(f["length"] == 1 or f["jump_write"] >= width, "its output pixels overlap")
    blocks = []
    for trip, within, banks, run in _row_runs(0, rows, f.get("stride_offset_out", 0), stride, f["bank_id_out"], target):
        start = f["bank_addr_out"] + (trip * stride + within) * f["jump_write_endl"]
        blocks.append(Block(banks, start, f["length"], f["jump_write"], width, run))
    _require(blocks[0].span <= target.bank_depth, f"an output row of {blocks[0].span} lines wraps onto itself")
    return blocks


def _window(f: Fields, target: Target, padded: bool = True) -> tuple[Window, list[Block]]:
    height = (f["valid_pixel_parallel"] - 1) * f["stride_h"] + f["kernel_h"]
    width = (f["length"] - 1) * f["stride_w"] + f["kernel_w"]
    top, left, bottom, right = 0, 0, height, width
    if padded:
        top, left = f["pad_top"], f["pad_left"]
        # pad_bottom and pad_right index the last real row and column within the last kernel position.
        bottom = min(height, height - f["kernel_h"] + f["pad_bottom"] + 1)
        right = min(width, width - f["kernel_w"] + f["pad_right"] + 1)
    _require(height * width * f["channel_group"] <= _LARGEST_WINDOW_LINES, "its window is larger than the banks")
    _require(f["channel_offset"] < target.channels, f"channel_offset {f['channel_offset']} masks a whole line")
    blocks = []
    if left < right:
        step = f["jump_read"]
        for trip, within, banks, rows in _row_runs(
            top, bottom, f["stride_offset_in"], f["stride_h"], f["bank_id_in"], target
        ):
            _require(trip < len(TRIP_BASES), "its window goes round the banks more than four times")
            start = f[TRIP_BASES[trip]] + within * f["jump_read_endl"] + left * step
            blocks.append(Block(banks, start, right - left, step, f["channel_group"], rows))
    return Window(height, width, slice(left, right)), blocks


def _overlap(a: Block, b: Block, depth: int) -> bool:
    if a.banks.start >= b.banks.stop or b.banks.start >= a.banks.stop:
        return False
    if (b.start - a.start) % depth >= a.span and (a.start - b.start) % depth >= b.span:
        return False
    marked = np.zeros(depth, bool)
    marked[a.lines(depth)] = True
    return bool(marked[b.lines(depth)].any())


def _check_apart(inputs: list[Block], outputs: list[Block], depth: int) -> None:
    _require(not any(_overlap(a, b, depth) for a in inputs for b in outputs), "its output overwrites its own input")


def _check_arithmetic(f: Fields, leaky: bool) -> None:
    allowed = (Activation.NONE, Activation.RELU, Activation.RELU6, *([Activation.LEAKY] * leaky))
    _require(f["act_type"] in allowed, f"this DPU lacks activation {f['act_type']} on that engine")
    _require(f["shift_bias"] <= 20, f"shift_bias {f['shift_bias']} is over 20")
    _require(f["shift_cut"] <= 48, f"shift_cut {f['shift_cut']} is over 48")


def _bank(bank: int, count: int = 1) -> slice:
    return slice(bank, bank + count)


def _conv(position: int, f: Fields, target: Target) -> Operation:
    filter_lines = f["kernel_h"] * f["kernel_w"] * f["channel_group"]
    depth, stride = target.bank_depth, max(f["stride_h"], f["stride_w"])
    _require(filter_lines <= depth, f"a filter of {filter_lines} lines wraps onto itself in a bank of {depth}")
    _require(stride <= target.max_conv_stride, f"stride {stride} is over {target.max_conv_stride}")
    _require(f["valid_pixel_parallel"] <= target.rows, f"it makes more than {target.rows} rows")
    _require(f["stride_out"] <= target.max_output_stride(True), f"stride_out {f['stride_out']} is too large")
    _check_arithmetic(f, target.conv_leaky)
    window, inputs = _window(f, target)
    outputs = _outputs(f, 1, target)
    _check_apart(inputs, outputs, target.bank_depth)
    weights = Block(_bank(target.weight_bank, target.channels), f["bank_addr_weights"], 1, 1, filter_lines)
    bias = Block(_bank(target.bias_bank), f["bank_addr_bias"], 1, 1, 1)
    return Operation(position, "CONV", f, inputs, outputs, weights, bias, window)


def _alu(position: int, f: Fields, target: Target) -> Operation:
    mode, lines, taps = f["exec_mode"], f["channel_group"], f["kernel_h"] * f["kernel_w"]
    _require(mode < len(AluMode) and f["kernel_d"] == 1, f"ALU mode {mode} or kernel_d is not supported")
    _require(f["valid_pixel_parallel"] <= target.alu_rows, f"it makes more than {target.alu_rows} rows")
    _require(f["stride_out"] <= target.max_output_stride(False), f"stride_out {f['stride_out']} is too large")
    if mode in POINTWISE_MODES:
        _require(taps == f["stride_h"] == f["stride_w"] == 1, f"ALU mode {mode} needs kernel and stride 1")
    if mode in CONV_LIKE_MODES:
        _check_arithmetic(f, target.alu_leaky)
    window, inputs = _window(f, target, padded=mode != AluMode.MAX_REDUCE)
    outputs = _outputs(f, lines, target)
    if taps > 1:
        _check_apart(inputs, outputs, target.bank_depth)
    weights = bias = None
    if mode in WEIGHTED_MODES:
        weights = Block(_bank(target.alu_weight_bank), f["bank_addr_weights"], taps, f["jump_read_weights"], lines)
        span = max(weights.span, taps * lines)
        _require(span <= target.bank_depth, f"a filter of {span} lines wraps onto itself")
    if mode == AluMode.DEPTHWISE:
        bias = Block(_bank(target.bias_bank), f["bank_addr_bias"], 1, 1, lines)
    return Operation(position, "ALU", f, inputs, outputs, weights, bias, window)


def _elew(position: int, f: Fields, inits: list[Fields], target: Target) -> Operation:
    rows, lines = f["valid_pixel_parallel"], f["channel_group"]
    _require(
        [init["id"] for init in inits] == list(range(f["num"])), "it needs one ELEWINIT for each operand, in order"
    )
    _require(
        f["elew_type"] == 0 or (f["elew_type"], f["num"]) == (1, 2), "it neither adds, nor multiplies two operands"
    )
    _require(rows <= target.alu_rows, f"it makes more than {target.alu_rows} rows")
    outputs = _outputs(f, lines, target)
    operands = []
    for init in inits:
        bank, jump = init["bank_id_in"], 0 if init["share_pp"] else init["jump_bank"]
        _require(rows * jump <= target.rows, "its rows go round the banks more than once")
        if jump == 1:
            runs = _row_runs(0, rows, 0, 1, bank, target)
        else:
            runs = [
                (trip, 0, banks, _bank(row))
                for row in range(rows)
                for trip, _, banks, _ in _row_runs(row * jump, row * jump + 1, 0, 1, bank, target)
            ]
        base, endl, step = init["bank_addr_in"], init["jump_read_endl"], init["jump_read"]
        blocks = [Block(banks, base + trip * endl, f["length"], step, lines, run) for trip, _, banks, run in runs]
        operands.append((init["shift_read"], blocks))
    return Operation(position, "ELEW", f, [b for _, blocks in operands for b in blocks], outputs, operands=operands)


def _load(position: int, f: Fields, target: Target) -> Operation:
    block = Block(_bank(f["bank_id"]), f["bank_addr"], f["length"], f["jump_write"], target.lines(f["channel"]))
    if f["bank_id"] > target.bias_bank or f["mode_avg"] or f["broadcast"] not in (0, LOAD_CONSTANT):
        raise ProgramError("it uses a bank or a mode that this DPU lacks")
    if block.span > target.bank_depth or (block.pixels > 1 and block.step < block.width):
        raise ProgramError(f"its {block.span} lines wrap onto themselves, or its pixels overlap")
    if not target.augments_channels and masked_bytes(f, target) is not None:
        raise ProgramError("this DPU lacks channel augmentation")
    return Operation(position, "LOAD", f, [], [block])


def _save(position: int, f: Fields, target: Target) -> Operation:
    block = Block(_bank(f["bank_id"]), f["bank_addr"], f["length"], f["jump_read"], target.lines(f["channel"]))
    _require(f["bank_id"] < target.weight_bank, "only feature-map banks can be saved")
    _require(f["argmax"] == 0 or (f["argmax"] > 1 and target.argmax), "this DPU lacks argmax on save")
    _require(f["length"] == 1 or f["jump_write"] >= (1 if f["argmax"] else f["channel"]), "its pixels overlap in DDR")
    return Operation(position, "SAVE", f, [] if f["const_en"] else [block], [])


def resolve(instructions: list[Instruction], target: Target) -> Iterator[Operation]:
    """The operations of a program, in file order."""
    inits: dict[str, Fields] = {}
    operands: list[Fields] = []
    for position, instruction in enumerate(instructions):
        op, f = instruction.op, instruction.fields
        try:
            if op == "LOAD":
                yield _load(position, f, target)
            elif op == "SAVE":
                yield _save(position, f, target)
            elif op in ("CONV", "ALU"):
                _require(op in inits, f"no {op}INIT comes before it")
                yield (_conv if op == "CONV" else _alu)(position, {**inits[op], **f}, target)
            elif op == "ELEW":
                yield _elew(position, f, operands, target)
                operands = []
            elif op == "ELEWINIT":
                operands.append(f)
            elif op != "END":
                inits[op.removesuffix("INIT")] = f
        except ProgramError as error:
            raise ProgramError(f"Instruction {position} ({op}): {error}.") from None


def ddr_pixels(operation: Operation) -> tuple[int, int, int, int]:
    """What a LOAD or SAVE touches in DDR: (address, pixels, step, bytes in a pixel)."""
    f = operation.fields
    if operation.op == "LOAD":
        return f["ddr_addr"], f["length"], f["jump_read"], f["channel"]
    return f["ddr_addr"], f["length"], f["jump_write"], 1 if f["argmax"] else f["channel"]


def masked_bytes(f: Fields, target: Target) -> np.ndarray | None:
    """The bytes that a LOAD zeroes for channel augmentation, as [pixel, byte]; None if there are none."""
    if not (f["pad_start"] or f["pad_end"] or f["pad_idx"] > 1) or not f["jump_read"] <= f["channel"] <= 64:
        return None
    pixel, byte = np.arange(f["length"])[:, None], np.arange(f["channel"])
    tail = pixel - (f["length"] - f["pad_idx"])
    end = target.lines(f["channel"]) * target.channels - f["pad_end"] - tail * f["jump_read"]
    return (byte < f["pad_start"] - pixel * f["jump_read"]) | ((tail >= 0) & (byte >= end))


def strided(memory: np.ndarray, address: int, pixels: int, step: int, size: int) -> np.ndarray:
    """A [pixel, byte] view of flat memory."""
    if address + (pixels - 1) * step + size > len(memory):
        raise ProgramError(f"A transfer at DDR address {address} runs past its region of {len(memory)} bytes.")
    item = memory.itemsize
    return np.ndarray((pixels, size), memory.dtype, memory.data, address * item, (step * item, item))
