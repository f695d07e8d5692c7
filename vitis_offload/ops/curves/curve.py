"""Any elementwise function of one tensor that the DPU has no engine for: SiLU, GELU, tanh, a clamp and their kin."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vitis_offload.graph.layer import Builder, ChannelLink, Layer, LayerGraph
from vitis_offload.graph.source import Node
from vitis_offload.ops.arithmetic.activation import is_relu, leaky
from vitis_offload.ops.base.composite import named_after
from vitis_offload.ops.base.leaves import Input
from vitis_offload.ops.base.patterns import PATTERNS, Context, Layout, Placed, Unsupported
from vitis_offload.ops.curves.floors import floor_of
from vitis_offload.ops.curves.formula import Chain, Formula, chains_to, evaluate, expression, from_floor, tabulate
from vitis_offload.ops.curves.outline import Outline, leaky_slopes, outline_of
from vitis_offload.ops.curves.ramps import Line, Ramps

GATE_FIX = 7
_MOST_SHIFT = 7  # between the fix points of a gated curve's input and output, for its multiplication to be legal
_LINEAR = ("add", "subtract", "multiply", "divide", "negative")


@dataclass(eq=False, repr=False, kw_only=True)
class Curve(Layer):
    """It is only ever in float, where it is the true function. The quantizer puts `ramps` in its place."""

    absorbs_scales = True

    formula: Formula
    ramps: Ramps | None = None

    def __post_init__(self) -> None:
        self.formula = tuple(map(tuple, self.formula))  # a stored one comes back as lists

    @property
    def outline(self) -> Outline:
        return outline_of(self.formula)

    @property
    def is_pixelwise(self) -> bool:
        return True

    @property
    def keeps_channels_apart(self) -> bool:
        return True

    @property
    def is_gate(self) -> bool:
        return self.outline.unit_range is not None

    @property
    def gate_gain(self) -> float:
        return self.outline.gain

    @property
    def ends_like_relu(self) -> bool:
        far = np.array([-1000.0, -30, 30, 1000])
        return bool(self.gate_gain) and np.allclose(tabulate(self.formula, far), np.maximum(far, 0), atol=1e-2)

    @property
    def operators(self) -> list[str]:
        return [op for op, *_ in self.formula]

    def forward(self, *x: Any) -> Any:
        def along_channels(layer: Layer) -> Any:
            return x[0].new_tensor(layer.scales).view(-1, 1, 1)

        source = self.inputs[0]
        y = evaluate(self.formula, x[0] if source.scale is None else x[0] / along_channels(source))
        return y if self.scale is None else y * along_channels(self)

    def to_relax(self, *x: Any) -> Any:
        return expression(self.formula, x[0])

    def reference(self, *x: np.ndarray) -> np.ndarray:
        raise TypeError(f"{self.name} has not been replaced by its ramps")

    def lower(self, builder: Builder) -> None:
        self.reference()

    def typical_ramps(self) -> Ramps:
        """Blank ones, as many as calibration is likely to ask for. They are enough for planning."""
        blank, outline = Line(np.zeros(self.shape[2]), np.zeros(self.shape[2])), self.outline
        lines = [blank] * (1 if outline.is_one_ramp else 3 if outline.step is None else 2)
        return Ramps(lines, gate_fix=GATE_FIX if outline.gain else None, last=blank if outline.step is None else None)

    def as_ramps(self) -> Layer:
        """The int8 layers that stand for it. The last one, which is returned, takes its name."""
        source = self.inputs[0]
        return named_after(self, (self.ramps or self.typical_ramps()).layer(source, self.fix), [source])

    def table(self) -> np.ndarray:
        """What its ramps give for each level of each channel, from -128 up."""
        x = Input(shape=(1, 256, self.shape[2]), fix=self.inputs[0].fix)
        levels = np.broadcast_to(np.arange(-128, 128, dtype=np.int8)[:, None], x.shape)
        return LayerGraph([x], [(self.ramps or self.typical_ramps()).layer(x, self.fix)]).reference(levels)[0][0]

    @classmethod
    def probes(cls, x: Layer) -> Iterator[tuple[str, str, Layer]]:
        spread = np.linspace(1, 2, x.shape[2])
        lines = [Line(slope * spread, 40 * spread) for slope in (0.6, 1.4, -2)]
        yield "ramps_gate", "x times a gate of three ramps, as in SiLU", Ramps(lines, gate_fix=GATE_FIX).layer(x, x.fix)
        yield "ramps_signed", "signed ramps and a last scale", Ramps(lines[:2], True, last=lines[0]).layer(x, x.fix)

    def with_repeated_channels(self, counts: np.ndarray) -> Layer:
        """Its ramps are good for planning, until they are fitted again."""
        return Layer.with_repeated_channels(replace(self, ramps=self.ramps and self.ramps.repeated(counts)), counts)

    def channel_links(self) -> list[ChannelLink] | None:
        """Each ramp's slope undoes the scale of its channel. In x * gate(x), the scale comes out again."""
        return self.straight_links() if self.outline.gain else None if self.is_gate else []

    def input_bounds(self) -> tuple[float, float]:
        return self.outline.flat_beyond

    @property
    def lowest_fix(self) -> int:
        return GATE_FIX if self.is_gate else super().lowest_fix

    def settle_fix(self) -> None:
        if self.outline.gain:
            gain_bits = math.ceil(math.log2(self.outline.gain))
            self.cap_fix(self.inputs[0].fix + _MOST_SHIFT - gain_bits - 1)
            self.inputs[0].cap_fix(self.fix + _MOST_SHIFT + gain_bits)


def _joins(node: Node) -> bool:
    return sum(arg.value is None for arg in node.args) > 1


def _is_native(node: Node) -> bool:
    """Whether the DPU computes it exactly, as it stands."""
    if node.op == "clip":
        return is_relu(node)
    return node.op in PATTERNS and not (node.op == "divide" and node.args[1].value is None)


def _is_plain(node: Node) -> bool:
    """Such a step is better left out of a chain, because it folds into a neighbour."""
    return _is_native(node) and node.op in (*_LINEAR, "nn.relu", "clip") and not _joins(node)


def _begins_plainly(chain: Chain) -> bool:
    first, *rest = chain.nodes
    return _is_plain(first) and not any(chain.entry in node.args for node in rest)


def _scales_a_gated_curve(node: Node, context: Context) -> bool:
    """As the 0.5 of GELU may, which is then part of the gate."""
    held = [placed.layer for arg in node.args if (placed := context.placed(arg))]
    return node.op in ("multiply", "divide") and any(isinstance(x, Curve) and x.outline.gain for x in held)


def _placed(chain: Chain, context: Context) -> Placed | None:
    """None if the chain is better taken one operator at a time."""
    axes, native = chain.constant_axes(), all(map(_is_native, chain.nodes))
    if len(axes) > 1:
        return None
    formula = chain.formula()
    slopes = leaky_slopes(formula)
    if slopes is not None:
        layout = Layout.channels_at(min(axes), chain.entry.shape) if axes else context.layout(chain.entry)
        return Placed(leaky(context.take(chain.entry, layout), slopes, context.target), layout.order)
    if axes:
        return None
    outline = outline_of(formula)
    if outline.flaw and not native and context.placed(chain.entry) and (floor := floor_of(chain.entry)) >= 0:
        outline = outline_of(formula := from_floor(formula, floor))  # such as a root, whose operand is never negative
    if outline.flaw and not native:
        raise Unsupported(f"{outline.flaw}, so ramps cannot follow it", "Use a smooth activation, such as SiLU.")
    if outline.flaw or (not outline.gain and (native or _is_plain(chain.nodes[-1]))):
        return None
    layout = context.layout(chain.entry)
    return Placed(Curve(inputs=[context.take(chain.entry, layout)], shape=layout.shape, formula=formula), layout.order)


def function_of_one_tensor(node: Node, context: Context) -> Placed | None:
    """The longest chain that ends at the node as one layer, if it needs that or gains by it."""
    if node.dtype != "float32" or not node.shape or 0 in node.shape:
        return None
    if _is_native(node) and not _joins(node) and not _scales_a_gated_curve(node, context):
        return None
    chains = list(chains_to(node, context.order))
    # One that begins with a plain step is tried last: it helps only where that step keeps the input in range.
    plain = [chain for chain in chains if _begins_plainly(chain)]
    refusal = None
    for chain in [chain for chain in reversed(chains) if chain not in plain] + plain:
        try:
            if placed := _placed(chain, context):
                return placed
        except Unsupported as error:
            refusal = refusal or error
    if refusal and not _is_native(node):
        raise refusal
    return None
