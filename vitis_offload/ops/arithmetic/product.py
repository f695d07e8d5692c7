"""A product of two tensors. A map of N pixels and C channels is, byte for byte, N filters of 1x1xC."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vitis_offload.dpu.target import Target
from vitis_offload.fixedpoint import shift_round
from vitis_offload.graph.kernels import Filters, Products, TensorWeights, Window
from vitis_offload.graph.layer import Builder, Layer
from vitis_offload.graph.views import Shape, View, fresh
from vitis_offload.ops.arithmetic.conv import MAX_SHIFT_CUT
from vitis_offload.ops.base.leaves import Constant
from vitis_offload.ops.base.libraries import relax
from vitis_offload.ops.base.patterns import Limit

TERMS = Limit("product of two tensors", "length of a sum", lambda target: target.max_channels, "Use fewer tokens.")
_EXACT_TERMS = 1024  # a float32 sum of so many products of int8 is exact
_UNIT_FIX = 6
MATRIX_CYCLES = 200  # of the loads and saves of even the smallest product


def pixels(layer: Layer) -> int:
    return layer.shape[0] * layer.shape[1]


def matrices(x: Any, rows: int, heads: int) -> Any:
    """From a map [..., row, column, channel] to [..., matrix, row, column], in NumPy or torch.

    A map holds matrices as windows along its pixels and heads along its channels. The windows of a head come together.
    """
    lead, columns = x.shape[:-3], x.shape[-1] // heads
    return x.reshape(*lead, -1, heads, columns).swapaxes(-3, -2).reshape(*lead, -1, rows, columns)


def as_map(x: Any, shape: Shape) -> Any:
    """The inverse of `matrices`."""
    lead, columns = x.shape[:-3], x.shape[-1]
    return x.reshape(*lead, shape[2] // columns, -1, columns).swapaxes(-3, -2).reshape(*lead, *shape)


def matrices_in_relax(x: Any, shape: Shape, rows: int, heads: int) -> Any:
    columns = shape[2] // heads
    by_head = relax.op.permute_dims(relax.op.reshape(x, (shape[0] * shape[1], heads, columns)), [1, 0, 2])
    return relax.op.reshape(by_head, (math.prod(shape) // (rows * columns), rows, columns))


def as_map_in_relax(x: Any, shape: Shape, heads: int) -> Any:
    by_head = relax.op.reshape(x, (heads, shape[0] * shape[1], shape[2] // heads))
    return relax.op.reshape(relax.op.permute_dims(by_head, [1, 0, 2]), (1, *shape))


def _in_a_row(view: View) -> View | None:
    return view.reshaped((1, view.height * view.width, view.shape[2]))


def _matrix(view: View, index: int, rows: int, heads: int) -> View:
    head, window = divmod(index, view.width // rows)
    columns = view.shape[2] // heads
    first = head % heads * columns
    return view.pick(columns=range(window * rows, (window + 1) * rows), channels=range(first, first + columns))


@dataclass(eq=False, repr=False, kw_only=True)
class Product(Layer):
    """Each matrix of the first input, times that of the second transposed. An input of one matrix serves them all."""

    count: int = 1
    heads: tuple[int, int, int] = (1, 1, 1)  # of the two inputs and the output
    lift: int = 0  # steps that are added to every output, in int8 only

    @staticmethod
    def of(x: Layer, y: Layer, count: int, rows: int, columns: int, heads: tuple[int, int, int] = (1, 1, 1)) -> Product:
        shape = (1, count // heads[2] * rows, heads[2] * columns)
        return Product(inputs=[x, y], shape=shape, count=count, heads=heads)

    @staticmethod
    def transposed(x: Layer, count: int, heads: int, in_int8: bool = False) -> Product:
        """The identity times each matrix, which is exact. The result has one head."""
        columns = x.shape[2] // heads
        data = np.eye(columns, dtype=np.int8)[None] << _UNIT_FIX if in_int8 else np.eye(columns, dtype=np.float32)[None]
        identity = Constant(shape=(1, columns, columns), data=data, fix=_UNIT_FIX)
        return replace(Product.of(identity, x, count, columns, pixels(x) * heads // count, (1, heads, 1)), fix=x.fix)

    @property
    def rows(self) -> tuple[int, int]:
        """Of each input's matrices."""
        return pixels(self) * self.heads[2] // self.count, self.shape[2] // self.heads[2]

    @property
    def terms(self) -> int:
        return self.inputs[0].shape[2] // self.heads[0]

    @property
    def multiplications(self) -> int:
        return math.prod(self.shape) * self.terms

    @property
    def least_cycles(self) -> int:
        return self.count * MATRIX_CYCLES

    @property
    def is_convolution(self) -> bool:
        return True

    @property
    def shift(self) -> int:
        return sum(source.fix for source in self.inputs) - self.fix

    def _sums(self, *x: Any) -> Any:
        first, second = map(matrices, x, self.rows, self.heads)
        return as_map(first @ second.swapaxes(-1, -2), self.shape)

    def forward(self, *x: Any) -> Any:
        return self._sums(*(value.permute(0, 2, 3, 1) for value in x)).permute(0, 3, 1, 2)

    def reference(self, *x: np.ndarray) -> np.ndarray:
        exact = np.float32 if self.terms <= _EXACT_TERMS else np.float64
        sums = self._sums(*(value.astype(exact) for value in x)).astype(np.int64)
        return shift_round(sums + (self.lift << self.shift), self.shift)

    def to_relax(self, *x: Any) -> Any:
        first, second = map(matrices_in_relax, x, (source.shape for source in self.inputs), self.rows, self.heads)
        sums = relax.op.matmul(first, relax.op.permute_dims(second, [0, 2, 1]))
        return as_map_in_relax(sums, self.shape, self.heads[2])

    def lower(self, builder: Builder) -> None:
        operands = []
        for source in self.inputs:
            view = builder.home(source)
            if not view.in_raster_order:
                builder.copy(view, view := fresh(source.shape))
            operands.append(_in_a_row(view))
        home = builder.home(self)
        whole = home if home.in_raster_order else fresh(self.shape)
        (image, weights), output, (rows, columns) = operands, _in_a_row(whole), self.rows
        assert image and weights and output
        bias, bias_shift = np.full(columns, self.lift, np.int8), self.shift + 1 if self.lift else 0

        def window(index: int) -> Window:
            tensor = TensorWeights(_matrix(weights, index, columns, self.heads[1]))
            return Window(
                inputs=[_matrix(image, index, rows, self.heads[0])],
                output=_matrix(output, index, rows, self.heads[2]),
                filters=Filters(tensor, bias, np.zeros(columns, int), self.shift, bias_shift),
                layer=self.name,
            )

        builder.emit(Products(inputs=[image, weights], output=output, windows=list(map(window, range(self.count)))))
        builder.copy(whole, home)

    def check_limits(self, target: Target) -> None:
        TERMS.check(self.terms, target)

    def settle_fix(self) -> None:
        self.cap_fix(self.fix + self.shift)
        if self.shift > MAX_SHIFT_CUT:
            finer = max(self.inputs, key=lambda source: source.fix - source.lowest_fix * (source.lowest_fix > 0))
            finer.cap_fix(finer.fix - 1)

    @classmethod
    def probes(cls, x: Layer) -> Iterator[tuple[str, str, Layer]]:
        height, width, _ = x.shape
        made = Product.transposed(x, 2 * height, 2, in_int8=True)
        yield "weights_from_input", "CONV: weights loaded from the input region, in heads and windows", made
        square = Product.of(made, made, made.count, made.rows[0], made.rows[0], (1, 1, 2))
        square.fix = 2 * x.fix - 7 - width.bit_length() // 2
        yield "weights_from_workspace", "CONV: weights that the same program has just saved", square
