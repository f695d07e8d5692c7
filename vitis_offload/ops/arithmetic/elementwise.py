"""Addition and multiplication, of two maps or of a map and a constant."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from vitis_offload.dpu.isa import Activation
from vitis_offload.graph.kernels import Elementwise
from vitis_offload.graph.layer import Builder, ChannelLink, Layer, XirForm
from vitis_offload.graph.source import Node
from vitis_offload.ops.arithmetic.conv import Conv
from vitis_offload.ops.base.leaves import Constant
from vitis_offload.ops.base.libraries import relax
from vitis_offload.ops.base.patterns import Context, Layout, Placed, Unsupported, constant, lowers, require
from vitis_offload.ops.base.xir_reading import KEEP, Site, reads, same_fix, xir_map_shape
from vitis_offload.ops.moving.movement import Select
from vitis_offload.ops.moving.remap import Remap

# What all of AMD's quantizers keep to.
_MAX_READ_SHIFT, _MIN_ADD_SHIFT, _MAX_SHIFT = 7, -7, 15


@dataclass(eq=False, repr=False, kw_only=True)
class Binary(Layer):
    """An input of height or width 1 is repeated along that axis."""

    broadcasts = True

    relu: bool = False

    @property
    def shift(self) -> int:
        """From the operands' common fix point to the output's."""
        raise NotImplementedError

    @property
    def is_pixelwise(self) -> bool:
        return all(source.shape == self.shape for source in self.inputs)

    @property
    def keeps_channels_apart(self) -> bool:
        return True

    def activate(self, y: Any) -> Any:
        return y.relu() if self.relu else y

    def forward(self, *x: Any) -> Any:
        return self.activate(self.linear(*x))

    def check_shifts(self) -> None:
        require(abs(self.shift) <= _MAX_SHIFT, f"its shift {self.shift} is outside -15..15", "Quantize it again.")

    def compiled_form(self) -> XirForm:
        return self.quantized_form()._replace(type="eltwise-fix", attrs={"type": self.kind.upper()})

    def quantized_form(self) -> XirForm:
        return XirForm(self.kind, {}, activation=Activation.RELU if self.relu else Activation.NONE)

    def _emit(self, builder: Builder, read_shifts: tuple[int, ...], multiply: bool) -> None:
        views = [builder.home(source) for source in self.inputs]
        views = [view if view.height == self.shape[0] else view.pick(rows=(0,) * self.shape[0]) for view in views]
        # Past the fields' range the results no longer change: every value has become 0 or -1, or saturates.
        read_shifts = tuple(min(read, _MAX_SHIFT) for read in read_shifts)
        shift = max(-_MAX_SHIFT, min(_MAX_SHIFT, self.shift))
        output = builder.home(self)
        builder.emit(
            Elementwise(
                inputs=views, output=output, read_shifts=read_shifts, shift=shift, multiply=multiply, relu=self.relu
            )
        )

    def _rounded(self, total: np.ndarray, shift: int) -> np.ndarray:
        # These totals have 15 bits at most, so float32 is exact, and quicker than 64-bit integers.
        result = np.floor(np.clip(total * np.float32(2.0**-shift), 0 if self.relu else -128, 127) + np.float32(0.5))
        return np.broadcast_to(result.astype(np.int8), self.shape)


@dataclass(eq=False, repr=False, kw_only=True)
class Add(Binary):
    @property
    def _coarsest(self) -> int:
        return min(source.fix for source in self.inputs)

    @property
    def shift(self) -> int:
        return self._coarsest - self.fix

    def linear(self, *x: Any) -> Any:
        return sum(x[1:], x[0])

    def reference(self, *x: np.ndarray) -> np.ndarray:
        # Each operand keeps two bits below the coarsest one's, and drops the rest.
        terms = [(4 * v.astype(np.int16)) >> min(s.fix - self._coarsest, 15) for v, s in zip(x, self.inputs)]
        return self._rounded(sum(terms[1:], terms[0]), self.shift + 2)

    def to_relax(self, *x: Any) -> Any:
        total = relax.op.add(*x)
        return relax.op.nn.relu(total) if self.relu else total

    def lower(self, builder: Builder) -> None:
        read_shifts = tuple(source.fix - self._coarsest for source in self.inputs)
        self._emit(builder, read_shifts, multiply=False)

    def channel_links(self) -> list[ChannelLink]:
        return self.straight_links()

    def settle_fix(self) -> None:
        self.cap_fix(self._coarsest - _MIN_ADD_SHIFT)
        for source in self.inputs:
            source.cap_fix(min(self._coarsest + _MAX_READ_SHIFT, self.fix + _MAX_SHIFT))


@dataclass(eq=False, repr=False, kw_only=True)
class Mul(Binary):
    """The second input is the gate: a scale on the first passes through."""

    @property
    def shift(self) -> int:
        return sum(source.fix for source in self.inputs) - self.fix

    def linear(self, *x: Any) -> Any:
        return x[0] * x[1]

    def reference(self, *x: np.ndarray) -> np.ndarray:
        return self._rounded(x[0].astype(np.int16) * x[1], self.shift)

    def to_relax(self, *x: Any) -> Any:
        product = relax.op.multiply(*x)
        return relax.op.nn.relu(product) if self.relu else product

    def lower(self, builder: Builder) -> None:
        self._emit(builder, (0, 0), multiply=True)

    def channel_links(self) -> list[ChannelLink]:
        return self.straight_links()[:1]

    def settle_fix(self) -> None:
        self.cap_fix(self.fix + self.shift)
        if self.shift > _MAX_SHIFT:
            finer = max(self.inputs, key=lambda source: source.fix - source.lowest_fix * (source.lowest_fix > 0))
            finer.cap_fix(finer.fix - 1)


def added(*terms: Layer) -> Layer:
    """At the first one's fix point."""
    return reduce(lambda total, term: Add(inputs=[total, term], shape=total.shape, fix=total.fix), terms)


def _for_each_frame(node: Node, operand: Node, layout: Layout, context: Context) -> Layer:
    """An operand whose rows are repeated in part, as a gate on each sample of a batch is."""
    fits = len(operand.shape) == len(node.shape) > 3 and layout == Layout.channels_at(layout.order[-1], node.shape)
    require(fits, f"{operand.shape} broadcasts to {node.shape} along part of an axis of the map", "Expand it first.")
    own = Layout.channels_at(layout.order[-1], operand.shape)
    held, wanted = ([dims[axis] for axis in layout.order[:-2]] for dims in (operand.shape, node.shape))
    rows = np.broadcast_to(np.arange(own.shape[0]).reshape(held), wanted).ravel()
    layer = Remap.of(context.take(operand, own), rows, np.arange(own.shape[1]))
    return layer if own.shape[2] == layout.shape[2] else Select.of(layer, np.zeros(layout.shape[2], int))


def broadcast_operand(node: Node, operand: Node, layout: Layout, context: Context) -> Layer:
    shape = layout.broadcast(node.shape, operand.shape)
    extra = len(node.shape) - len(operand.shape)
    if shape is None:
        return _for_each_frame(node, operand, layout, context)
    layer = context.take(operand, Layout(tuple(axis - extra for axis in layout.order if axis >= extra), shape))
    return layer if shape[2] == layout.shape[2] else Select.of(layer, np.zeros(layout.shape[2], int))


def _where_it_lies(held: Placed, value: np.ndarray, scales: bool, sign: float) -> Placed | None:
    """If the value is a whole layer in another arrangement, and the constant is one number for each of its channels."""
    layer, index = held.layer, held.index
    if index is None or index.size != math.prod(layer.shape):
        return None
    data = np.full(layer.shape, np.nan, np.float32)
    data.ravel()[index] = np.broadcast_to(value, index.shape)
    if not (data == data[0, 0]).all():
        return None
    return held._replace(layer=Conv.affine(layer, data[0, 0]) if scales else Conv.affine(layer, sign, data[0, 0]))


def _with_constant(node: Node, x: Node, value: np.ndarray, context: Context) -> Placed:
    require(x.shape == node.shape, f"the constant widens {x.shape} to {node.shape}", "Expand the input first.")
    with np.errstate(divide="ignore"):
        value = 1 / value if node.op == "divide" else -value if node.op == "subtract" and x is node.args[0] else value
    require(np.isfinite(value).all(), "its constant is not finite", "Mask with a large finite number instead.")
    layout = context.layout(x)
    source, sign = context.take(x, layout), -1.0 if node.op == "subtract" and x is node.args[1] else 1.0
    scales, held = node.op in ("multiply", "divide"), context.placed(x)
    if held and source.is_input and (unmoved := _where_it_lies(held, value, scales, sign)):
        return unmoved  # such as the gain of a group norm, between ONNX's two reshapes
    shape = layout.broadcast(node.shape, value.shape) or layout.shape
    value = value.reshape((1,) * (len(node.shape) - value.ndim) + value.shape)
    value = (
        (np.broadcast_to(value, node.shape) if shape == layout.shape else value).transpose(layout.order).reshape(shape)
    )
    if shape[:2] == (1, 1):
        return Placed(Conv.affine(source, value) if scales else Conv.affine(source, sign, value), layout.order)
    data = np.broadcast_to(value, (*shape[:2], layout.shape[2])).astype(np.float32)
    inputs = [
        source if sign > 0 else Conv.affine(source, sign),
        Constant(shape=(*shape[:2], layout.shape[2]), data=data),
    ]
    return Placed((Mul if scales else Add)(inputs=inputs, shape=layout.shape), layout.order)


@lowers("add", "subtract", "multiply", "divide")
def arithmetic(node: Node, context: Context) -> Placed:
    """With broadcasting, as in squeeze-excite.

    Per-channel constants fold into a convolution. Division needs a constant.
    """
    left, right = node.args
    if right.value is not None:
        return _with_constant(node, left, right.value, context)
    if node.op == "divide":
        raise Unsupported("it divides by a value computed at run time", "The DPU divides only by constants.")
    if left.value is not None:
        return _with_constant(node, right, constant(left, "operands"), context)
    whole = [arg for arg in node.args if arg.shape == node.shape]
    require(whole, f"both {left.shape} and {right.shape} broadcast", "Expand one of them first.")
    layout = context.layout(*whole)
    first, second = (broadcast_operand(node, arg, layout, context) for arg in node.args)
    if node.op == "multiply":
        swap = left not in whole or first.is_gate
        return Placed(Mul(inputs=[second, first] if swap else [first, second], shape=layout.shape), layout.order)
    second = Conv.affine(second, -1.0) if node.op == "subtract" else second
    return Placed(Add(inputs=[first, second], shape=layout.shape), layout.order)


@lowers("negative")
def negative(node: Node, context: Context) -> Placed:
    """As a scale by -1."""
    layout = context.layout(node.args[0])
    return Placed(Conv.affine(context.take(node.args[0], layout), -1.0), layout.order)


def _site_operand(site: Site, name: str) -> Layer:
    constant = site.parameter(name)
    if constant:
        data = constant[0].reshape(xir_map_shape(constant[0].shape))
        data = np.ascontiguousarray(np.broadcast_to(data, (*data.shape[:2], site.shape[2])))
        layer: Layer = Constant(shape=(*data.shape[:2], site.shape[2]), data=data, fix=constant[1])
    else:
        layer = site.layer(name)
    require(
        all(size in (1, whole) for size, whole in zip(layer.shape, site.shape)),
        "it broadcasts along part of an axis",
        KEEP,
    )
    return layer if layer.shape[2] == site.shape[2] else same_fix(Select.of(layer, np.zeros(site.shape[2], int)), layer)


@reads("add", "mul", "eltwise", "depthwise")
def _read_elementwise(site: Site) -> Layer:
    kind = site.attrs.get("type", site.op.type if site.op.type in ("add", "mul") else "add").lower()
    operands = [_site_operand(site, name) for name in site.op.args["input"]]
    relu = site.activation == Activation.RELU
    require(kind == "add" or (kind == "mul" and len(operands) == 2), f"the DPU has no elementwise {kind}", KEEP)
    require(len(operands) <= 4, f"{len(operands)} operands is over 4", KEEP)
    return (Add if kind == "add" else Mul)(inputs=operands, shape=site.shape, relu=relu)
