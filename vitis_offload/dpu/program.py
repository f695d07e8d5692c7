"""A DPU program: machine code, its DDR regions, and where its inputs and outputs lie."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vitis_offload.dpu import isa
from vitis_offload.dpu.target import Target
from vitis_offload.errors import ProgramError


@dataclass(frozen=True)
class Port:
    """An int8 NHWC tensor in DDR. `strides` are in bytes, and None when the tensor is dense."""

    name: str
    shape: tuple[int, ...]
    fix: int
    region: int
    address: int
    strides: tuple[int, ...] | None = None

    @property
    def span(self) -> int:
        if self.strides is None:
            return math.prod(self.shape)
        return 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides))

    def test_pattern(self) -> np.ndarray:
        """Full-range noise that depends only on the name, so that it need not be stored."""
        data = hashlib.shake_128(self.name.encode()).digest(math.prod(self.shape))
        return np.frombuffer(data, np.int8).reshape(self.shape).copy()


@dataclass
class Program:
    name: str
    target: Target
    code: bytes
    region_sizes: dict[int, int]
    constants: dict[int, bytes]
    inputs: list[Port]
    outputs: list[Port]

    def __post_init__(self) -> None:
        for region, size in self.region_sizes.items():
            if not 0 <= region < 8 or not 0 <= size <= isa.MAX_REGION_BYTES:
                raise ProgramError(f"{self.name}: region {region} of {size} bytes is past what a DPU addresses.")
        for region, data in self.constants.items():
            if len(data) > self.region_sizes.get(region, -1):
                raise ProgramError(f"{self.name}: the constants do not fit their region {region}.")
        for port in self.inputs + self.outputs:
            steps = port.shape if port.strides is None else port.strides
            sane = len(steps) == len(port.shape) > 0 and min(*steps, *port.shape) > 0
            end = port.address + max(port.span, math.prod(port.shape))
            if not sane or port.address < 0 or end > self.region_sizes.get(port.region, -1):
                raise ProgramError(f"{self.name}: tensor {port.name!r} lies outside its DDR region.")

    @cached_property
    def instructions(self) -> list[isa.Instruction]:
        return isa.decode(self.code)
