"""Runs machine code, bit for bit as AMD's simulator does. Memory starts as noise, so stale data shows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from vitis_offload.dpu import addressing, tokens
from vitis_offload.dpu.addressing import Block, Operation
from vitis_offload.dpu.isa import HARD_SIGMOID_FACTOR, LOAD_CONSTANT, SAVE_ARGMAX, Activation, AluMode
from vitis_offload.dpu.program import Port, Program
from vitis_offload.errors import OffloadError, ProgramError
from vitis_offload.fixedpoint import shift_round

_PAGE = 4096
_EXACT_TERMS = 1024  # this many int8 products always sum exactly in float32
_WINDOW_FIELDS = ("kernel_h", "kernel_w", "stride_h", "stride_w", "channel_group", "channel_offset")


def _signed(byte: int) -> int:
    return byte - 256 if byte > 127 else byte


def _shift(code: int, zero: int) -> int:
    """Shift fields hold a right shift plus `zero`, and below that a left shift."""
    return code - zero if code >= zero else -code


def _activate(values: np.ndarray, activation: int, shift: int) -> np.ndarray:
    if activation == Activation.LEAKY:
        return shift_round(np.where(values < 0, values * 26, values * 256), shift + 8)
    result = shift_round(values, shift)
    if activation == Activation.NONE:
        return result
    result = np.maximum(result, 0)
    return np.minimum(result, 96) if activation == Activation.RELU6 else result


class Simulator:
    """One DPU core with one program loaded. Memory lasts from run to run, as on a board."""

    def __init__(self, program: Program, seed: int = 0) -> None:
        self.program = program
        self.target, self._depth = program.target, program.target.bank_depth
        generator = np.random.default_rng(seed)
        shape = (self.target.bias_bank + 1, self._depth, self.target.channels)
        self.banks = generator.integers(-128, 128, shape, np.int8)
        self._last_patches: tuple[object, np.ndarray] = None, np.empty(0)
        noise = generator.integers(-128, 128, 65521, np.int8)
        self.regions = {key: np.resize(noise, -(-size // _PAGE) * _PAGE) for key, size in program.region_sizes.items()}
        for region, data in program.constants.items():
            self.regions[region][: len(data)] = np.frombuffer(data, np.int8)

    def run(
        self,
        inputs: Mapping[str, np.ndarray],
        shuffle: int | None = None,
        progress: Callable[[float], None] | None = None,
        resolved: list[Operation] | None = None,
    ) -> dict[str, np.ndarray]:
        """Run in file order, or with `shuffle` as the seed of a random order that the tokens allow."""
        for port in self.program.inputs:
            value = inputs.get(port.name)
            if value is None or value.dtype != np.int8 or value.size != np.prod(port.shape):
                given = "nothing" if value is None else f"{value.dtype} {value.shape}"
                raise OffloadError(f"Input {port.name!r} must be int8 {port.shape}, but got {given}.")
            self._tensor(port)[...] = value.reshape(port.shape)
        instructions = self.program.instructions
        if not instructions or instructions[-1].op != "END":
            raise ProgramError("The program lacks its END, so a DPU would never finish it.")
        operations: Iterable[Operation] = resolved or addressing.resolve(instructions, self.target)
        if shuffle is not None:
            by_position = {operation.position: operation for operation in operations}
            operations = [by_position[i] for i in tokens.execution_order(instructions, shuffle) if i in by_position]
        handlers = {"LOAD": self._load, "SAVE": self._save, "CONV": self._conv, "ALU": self._alu, "ELEW": self._elew}
        for count, operation in enumerate(operations):
            handlers[operation.op](operation)
            if progress and count % 1024 == 0:
                progress(operation.position / len(instructions))
        return {port.name: self._tensor(port).copy() for port in self.program.outputs}

    def _tensor(self, port: Port) -> np.ndarray:
        return np.ndarray(port.shape, np.int8, self.regions[port.region].data, port.address, port.strides)

    def _ddr(self, operation: Operation) -> np.ndarray:
        region = operation.fields["reg_id"]
        if region not in self.regions:
            raise ProgramError(f"Instruction {operation.position} ({operation.op}) uses the unknown region {region}.")
        return addressing.strided(self.regions[region], *addressing.ddr_pixels(operation))

    def _read(self, block: Block) -> np.ndarray:
        """[bank, pixel, byte]"""
        lines = block.lines(self._depth)
        return self.banks[block.banks, lines].reshape(-1, block.pixels, block.width * self.target.channels)

    def _write(self, blocks: list[Block], rows: np.ndarray) -> None:
        for block in blocks:
            data = rows[block.rows]
            self.banks[block.banks, block.lines(self._depth)] = data.reshape(len(data), -1, self.target.channels)

    def _load(self, operation: Operation) -> None:
        f, (block,) = operation.fields, operation.outputs
        pixels = np.zeros((1, block.pixels, block.width * self.target.channels), np.int8)
        data = pixels[0, :, : f["channel"]]
        data[:] = _signed(f["const_value"]) if f["broadcast"] == LOAD_CONSTANT else self._ddr(operation)
        mask = addressing.masked_bytes(f, self.target)
        if mask is not None:
            data[mask] = 0
        self._write(operation.outputs, pixels)

    def _save(self, operation: Operation) -> None:
        f = operation.fields
        if f["reg_id"] in self.program.constants:
            raise ProgramError(f"Instruction {operation.position} (SAVE) overwrites the program's constants.")
        if f["const_en"]:
            self._ddr(operation)[:] = _signed(f["const_value"])
            return
        data = self._read(operation.inputs[0])[0, :, : f["channel"]]
        if f["argmax"]:
            data = (data.argmax(1) if f["argmax"] == SAVE_ARGMAX else data.max(1))[:, None].astype(np.int8)
        self._ddr(operation)[:] = data

    def _taps(self, operation: Operation, dtype: type, pad: int = 0) -> np.ndarray:
        """The input as [row, column, kernel row, kernel column, channel], padding filled in."""
        f, window = operation.fields, operation.window
        assert window is not None
        channels = f["channel_group"] * self.target.channels
        padded: np.ndarray = np.full((window.height, window.width, channels), pad, dtype)
        for block in operation.inputs:
            padded[block.rows, window.columns] = self._read(block)
        if f["channel_offset"] and not (operation.op == "ALU" and f["exec_mode"] == AluMode.MAX_REDUCE):
            padded[..., -f["channel_offset"] :] = pad
        row, column, item = padded.strides
        shape = (f["valid_pixel_parallel"], f["length"], f["kernel_h"], f["kernel_w"], channels)
        return np.ndarray(
            shape, dtype, padded.data, 0, (row * f["stride_h"], column * f["stride_w"], row, column, item)
        )

    def _finish(self, operation: Operation, sums: np.ndarray) -> np.ndarray:
        f = operation.fields
        total = 2 * sums
        if operation.bias is not None:
            total += self._read(operation.bias)[0, 0].astype(np.int64) << f["shift_bias"]
        return _activate(total, f["act_type"], f["shift_cut"] + 1)

    def _patches(self, operation: Operation) -> np.ndarray:
        """[term, pixel]. Most CONVs apply other filters to the very bytes that the last one read."""
        read = [(block.rows, self._read(block).tobytes()) for block in operation.inputs]
        given = (operation.window, [operation.fields[name] for name in _WINDOW_FIELDS], read)
        if given != self._last_patches[0]:
            taps = self._taps(operation, np.float32)
            self._last_patches = given, taps.reshape(taps.shape[0] * taps.shape[1], -1).T
        return self._last_patches[1]

    def _conv(self, operation: Operation) -> None:
        assert operation.weights is not None
        weights, patches = self._read(operation.weights)[:, 0].astype(np.float32), self._patches(operation)
        sums = np.zeros((len(weights), patches.shape[1]), np.int64)
        for start in range(0, len(patches), _EXACT_TERMS):
            terms = slice(start, start + _EXACT_TERMS)
            sums += (weights[:, terms] @ patches[terms]).astype(np.int64)
        rows = self._finish(operation, sums.T).reshape(-1, operation.fields["length"], len(weights))
        self._write(operation.outputs, rows)

    def _alu(self, operation: Operation) -> None:
        f = operation.fields
        mode = f["exec_mode"]
        if mode in (AluMode.MAX, AluMode.MAX_REDUCE):
            result = shift_round(self._taps(operation, np.int8, -128).max(axis=(2, 3)), _shift(f["shift_cut"], 8))
        elif mode == AluMode.AVERAGE:
            sums = self._taps(operation, np.int8).sum(axis=(2, 3), dtype=np.int64)
            result = shift_round(sums * _signed(f["multi_factor"]), _shift(f["shift_cut"], 8))
        elif mode in (AluMode.DEPTHWISE, AluMode.DEPTHWISE_NO_BIAS):
            assert operation.weights is not None
            weights = self._read(operation.weights).reshape(f["kernel_h"], f["kernel_w"], -1).astype(np.int32)
            sums = np.einsum("rxhwc,hwc->rxc", self._taps(operation, np.int32), weights)
            result = self._finish(operation, sums.astype(np.int64))
        else:
            result = self._pointwise(operation, self._taps(operation, np.int64)[:, :, 0, 0])
        self._write(operation.outputs, result)

    def _pointwise(self, operation: Operation, x: np.ndarray) -> np.ndarray:
        f = operation.fields
        if f["exec_mode"] == AluMode.HARD_SIGMOID:
            return shift_round(np.maximum(0, HARD_SIGMOID_FACTOR * (x + (3 << f["shift_bias"]))), f["shift_cut"])
        slope = _signed(f["multi_factor"]) if operation.weights is None else self._read(operation.weights)[0, 0]
        y = np.where(x < 0, x * slope, x)
        return np.where(
            y < 0, shift_round(y, _shift(f["shift_prelu_n"], 32)), shift_round(y, _shift(f["shift_prelu_p"], 32))
        )

    def _elew(self, operation: Operation) -> None:
        f = operation.fields
        values = []
        for shift_read, blocks in operation.operands or []:
            x = np.empty((f["valid_pixel_parallel"], f["length"], f["channel_group"] * self.target.channels), np.int32)
            for block in blocks:
                x[block.rows] = self._read(block)
            values.append((4 * x) >> shift_read)
        total, extra = (values[0] * values[1], 4) if f["elew_type"] else (sum(values[1:], values[0]), 2)
        self._write(operation.outputs, _activate(total, f["act_type"], _shift(f["shift_write"], 16) + extra))
