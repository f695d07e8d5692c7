"""Rewrites that change the function. They are applied only when named with --allow."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from tvm import relax

from vitis_offload.errors import OffloadError
from vitis_offload.fixedpoint import LEAKY_SLOPE
from vitis_offload.graph.source import Node, SourceGraph, is_heavy, upstream_of
from vitis_offload.ops.curves.hard_sigmoid import hard_sigmoid_node

_DEFAULT_DILATION_CAP = 2
Rule = Callable[[Node], "Node | None"]


def is_silu(node: Node) -> bool:
    pairs = (node.args, node.args[::-1]) if node.op == "multiply" else ()
    return any(gate.op == "sigmoid" and gate.args[0] is x for x, gate in pairs)


def _silu(graph: SourceGraph, _: int) -> Rule:
    def rule(node: Node) -> Node | None:
        if not is_silu(node):
            return None
        x = next(
            arg for arg in node.args if any(other.args[:1] == [arg] and other.op == "sigmoid" for other in node.args)
        )
        return replace(node, args=[x, hard_sigmoid_node(x, node.origin)], build=relax.op.multiply)

    return rule


def _sigmoid(graph: SourceGraph, _: int) -> Rule:
    """A sigmoid with no convolution after it gains nothing on the DPU, and stays exact."""
    nodes = graph.nodes()
    before_conv = upstream_of(filter(is_heavy, nodes))
    in_silu = {arg for node in nodes if is_silu(node) for arg in node.args}
    # `rewritten` visits the nodes in this order, as copies.
    wanted = iter([node in before_conv and node not in in_silu for node in nodes if node.op == "sigmoid"])
    return lambda node: hard_sigmoid_node(node.args[0], node.origin) if node.op == "sigmoid" and next(wanted) else None


def _leaky(graph: SourceGraph, _: int) -> Rule:
    def rule(node: Node) -> Node | None:
        if node.op != "nn.leakyrelu" or math.isclose(node.attrs["alpha"], LEAKY_SLOPE, rel_tol=1e-6):
            return None
        return replace(node, attrs={"alpha": LEAKY_SLOPE}, build=lambda x: relax.op.nn.leakyrelu(x, LEAKY_SLOPE))

    return rule


def _dilation(graph: SourceGraph, cap: int) -> Rule:
    def rule(node: Node) -> Node | None:
        if node.op != "nn.conv2d" or max(node.attrs["dilation"]) <= cap:
            return None
        attrs, sizes = dict(node.attrs), node.args[1].shape[2:]
        dilation = tuple(min(step, cap) for step in attrs["dilation"])
        shrink = [(size - 1) * (old - new) for size, old, new in zip(sizes, attrs["dilation"], dilation)]
        padding = tuple(
            pad - cut for pad, cut in zip(attrs["padding"], [s // 2 for s in shrink] + [s - s // 2 for s in shrink])
        )
        if min(padding) < 0:
            return None  # the output would change size
        attrs |= {"dilation": dilation, "padding": padding}
        return replace(
            node,
            attrs=attrs,
            build=lambda x, w: relax.op.nn.conv2d(x, w, attrs["strides"], padding, dilation, attrs["groups"]),
        )

    return rule


@dataclass(frozen=True)
class Approximation:
    description: str
    make_rule: Callable[[SourceGraph, int], Rule]


APPROXIMATIONS = {
    "cap-dilation": Approximation("Dilations over 2 become 2; cap-dilation=N sets another cap.", _dilation),
    "silu-to-hardswish": Approximation("SiLU becomes hard-swish.", _silu),
    "sigmoid-to-hardsigmoid": Approximation(
        "A sigmoid that comes before a convolution becomes a hard sigmoid.", _sigmoid
    ),
    "leaky-slope": Approximation("The slope of every leaky ReLU becomes 26/256.", _leaky),
}


def parse_allowed(names: Iterable[str]) -> list[str]:
    """Check the names. They may be given one by one, or joined by commas."""
    allowed = [name.strip() for text in names for name in text.split(",")]
    for text in allowed:
        name, _, number = text.partition("=")
        if name not in APPROXIMATIONS or (
            number and not (name == "cap-dilation" and number.isdecimal() and int(number))
        ):
            raise OffloadError(f"Unknown rewrite {text!r}. --allow takes: {', '.join(APPROXIMATIONS)}.")
    return list(dict.fromkeys(allowed))


def approximate(graph: SourceGraph, allowed: Iterable[str]) -> SourceGraph:
    """The result's `rewrites` counts each one under its name."""
    for text in allowed:
        name, _, number = text.partition("=")
        graph = graph.rewritten(APPROXIMATIONS[name].make_rule(graph, int(number or _DEFAULT_DILATION_CAP)), text)
    return graph
