"""How an operator family reads XIR. A quantized xmodel's `conv2d` and a compiled one's `conv2d-fix` read alike."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vitis_offload.dpu import xir
from vitis_offload.dpu.isa import Activation
from vitis_offload.dpu.target import Target
from vitis_offload.graph.kernels import Pair
from vitis_offload.graph.layer import Layer
from vitis_offload.graph.views import Shape
from vitis_offload.ops.base.patterns import Limit, Unsupported, require

BATCH = Limit("image operator in an xmodel", "batch size", lambda _: 1, "Quantize it with a batch of 1.")
KEEP = "It runs on the CPU, as with AMD's compiler."


def xir_map_shape(dims: Sequence[int]) -> Shape:
    """Any tensor as a feature map with the same bytes."""
    *leading, width, channels = (1, 1, *dims)
    return math.prod(leading), width, channels


def height_first(values: Sequence[int]) -> Pair:
    """XIR lists kernels, strides and dilations as [width, height]."""
    width, height = values
    return int(height), int(width)


@dataclass
class Site:
    """An operator with its surroundings."""

    op: xir.Op
    fix: int  # of its output
    activation: Activation
    target: Target
    dims: Callable[[str], tuple[int, ...]]
    layer: Callable[[str], Layer]
    parameter: Callable[[str], tuple[np.ndarray, int] | None]  # an int8 constant and its fix point
    warn: Callable[[str], None]

    @property
    def attrs(self) -> dict[str, Any]:
        return self.op.attrs

    @property
    def shape(self) -> Shape:
        return xir_map_shape(self.op.tensor.shape)

    @property
    def input_dims(self) -> tuple[int, ...]:
        return self.dims(self.op.args["input"][0])

    @property
    def source(self) -> Layer:
        return self.layer(self.op.args["input"][0])

    @property
    def image(self) -> Layer:
        require(len(self.input_dims) == 4, f"rank {len(self.input_dims)} is not 4", KEEP)
        BATCH.check(self.input_dims[0], self.target)
        return self.source

    def required_parameter(self, name: str) -> tuple[np.ndarray, int]:
        found = self.parameter(name)
        if found is None:
            raise Unsupported("its weights are not quantized constants", KEEP)
        return found

    def bias(self, count: int, product_fix: int) -> tuple[np.ndarray, int]:
        if "bias" not in self.op.args:
            return np.zeros(count, np.int8), product_fix
        bias, fix = self.required_parameter(self.op.args["bias"][0])
        return bias.reshape(count), fix

    def near_pad(self, size: Pair, reach: list[int], stride: Pair, out: Shape) -> Pair:
        left, right, top, bottom = self.attrs.get("pad", (0, 0, 0, 0))
        pad = [top, left]
        if self.attrs.get("pad_mode") == "SAME" and not self.op.type.endswith("-fix"):
            for axis, given in enumerate((top + bottom, left + right)):
                pad[axis] += max(0, (out[axis] - 1) * stride[axis] + reach[axis] + 1 - size[axis] - given) // 2
        return pad[0], pad[1]


Reader = Callable[[Site], Layer]
READERS: dict[str, Reader] = {}
TAKE_GAIN: set[str] = set()  # AMD's quantizer follows these with a multiplication that stands for the DPU's constant


def reads(*kinds: str, takes_gain: bool = False) -> Callable[[Reader], Reader]:
    def register(reader: Reader) -> Reader:
        READERS.update({name: reader for kind in kinds for name in (kind, f"{kind}-fix")})
        TAKE_GAIN.update(kinds if takes_gain else ())
        return reader

    return register


def same_fix(layer: Layer, source: Layer) -> Layer:
    """A helper layer keeps its input's fix point."""
    layer.fix = source.fix
    return layer
