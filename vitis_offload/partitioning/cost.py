"""Estimates of what the Cortex-A53 spends on a frame. They decide the partition, and fill the report.

The constants are other people's measurements of one core at 1.2 GHz; docs/internals/timing.md names them.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from vitis_offload.cpu.sampling import Sampling
from vitis_offload.graph.layer import Layer
from vitis_offload.graph.source import Node, is_heavy

CALL_MS = 0.25  # one call through VART, from Python
_NS_PER_MULTIPLICATION = 0.6
_NS_IN_OUR_LOOPS = 1.8  # for a multiplication in a recurrent step or a Fourier transform, by llvm-mca
_NS_PER_FLOAT = 4.1  # to stream it through memory
_NS_PER_INT8 = 0.4  # for VART to pass it on
_NS_PER_TRANSCENDENTAL, _NS_WITH_NEON = 68.0, 27.0
_WITH_NEON = ("exp", "sigmoid", "silu", "tanh", "erf", "gelu", "softmax")  # those of cpu/transcendental.py
_TRANSCENDENTAL = ("sigmoid", "tanh", "exp", "log", "erf", "gelu", "softmax", "sin", "cos", "softplus", "silu", "selu")
_FREE = ("reshape", "squeeze", "expand_dims", "flatten")
# llvm-mca's cycles for kernels of our own. scripts/kernel_cost.py checks them.
# Of weighted samples: for each sum, point and corner, and more for each vector of four channels.
_CYCLES = {"sum": 52, "sum's vector": 10, "point": 38, "corner": 3, "corner's vector": 1.9}
_CYCLES |= {"run": 3, "element": 14, "tap": 46, "reflected tap": 160}  # for a value that is read where it lies
_CYCLES |= {"candidate": 26, "sinking": 45, "wave": 10.4}
NS_PER_CYCLE = 1.5 / 1.2  # half as many again, at 1.2 GHz
_NS_PER_BYTE = 1.0  # the least, for each that it passes over
_TAPS = {"nearest": 1, "bilinear": 2, "bicubic": 4}  # along each axis


def multiplications(node: Node) -> int:
    if not is_heavy(node):
        return node.attrs["work"].multiplications if "work" in node.attrs else 0
    x, weights = node.args[:2]
    if node.op == "matmul":
        return math.prod(node.shape) * x.shape[-1]
    return math.prod(x.shape if "transpose" in node.op else node.shape) * math.prod(weights.shape[1:])


def _transcendental_ns(op: str) -> float:
    name = op.removeprefix("nn.")
    return _NS_WITH_NEON if name in _WITH_NEON else _NS_PER_TRANSCENDENTAL * (name.split("_")[0] in _TRANSCENDENTAL)


def _milliseconds(streamed: int, multiplied: int, transcendental_ns: float) -> float:
    """Memory and arithmetic overlap, so the slower of the two counts."""
    return max(streamed * _NS_PER_FLOAT, multiplied * _NS_PER_MULTIPLICATION + transcendental_ns) / 1e6


def _by_its_code(cycles: float, passed_bytes: int) -> float:
    return max(cycles * NS_PER_CYCLE, passed_bytes * _NS_PER_BYTE) / 1e6


def of_sampling(plan: Sampling) -> float:
    points, parts = plan.sums * plan.points, plan.channels // plan.lanes
    each, corner = (_CYCLES[part] + _CYCLES[f"{part}'s vector"] * -(-plan.lanes // 4) for part in ("sum", "corner"))
    cycles = plan.sums * parts * each + points * (_CYCLES["point"] + 4 * parts * corner)
    return _by_its_code(cycles, points * (4 * plan.channels + 12) + 4 * plan.sums * plan.channels)


def _of_top_k(node: Node) -> float:
    """For values in no order, of which so many beat the worst that is kept."""
    shape, count = node.args[0].shape, node.attrs["k"]
    length, values = shape[node.attrs["axis"]], math.prod(shape)
    sunk = count * (2 + math.log(length / count)) * math.log2(2 * count) / length if count else 0
    return _by_its_code(values * (_CYCLES["candidate"] + sunk * _CYCLES["sinking"]), 4 * values)


def of_reading(node: Node, lies_in_runs: bool) -> float:
    """For an operator that takes elements of its first operand, whose last axis may be contiguous."""
    if node.op == "topk":
        return _of_top_k(node)
    values, rank = math.prod(node.shape), len(node.args[0].shape)
    if node.op == "image.grid_sample":
        tap = _CYCLES["reflected tap" if node.attrs["padding_mode"] == "reflection" else "tap"]
        return _by_its_code(values * tap * (1 + _TAPS[node.attrs["method"]] ** (rank - 2)), 0)
    takes_runs = node.op == "take" and node.attrs["axis"] % rank < rank - 1 and lies_in_runs
    runs = values // node.shape[-1] if takes_runs else values
    return _by_its_code(runs * _CYCLES["element"] + values * _CYCLES["run"], 5 * values)


def cpu_milliseconds(node: Node, is_looked_up: bool = False) -> float:
    if node.op in ("topk", "image.grid_sample"):
        return of_reading(node, False)
    if node.op == "position_code":
        return _by_its_code(math.prod(node.shape) * _CYCLES["wave"], 4 * math.prod(node.shape))
    touched = (node,) if node.move or node.op == "take" else (node, *node.args)  # a slice reads only what it keeps
    elements = 0 if node.op in _FREE else max(math.prod(value.shape) for value in touched)
    if work := node.attrs.get("work"):
        arithmetic = work.multiplications * _NS_IN_OUR_LOOPS + work.transcendentals * _NS_PER_TRANSCENDENTAL
        return _milliseconds(work.streamed, 0, arithmetic)
    return _milliseconds(elements, multiplications(node), 0 if is_looked_up else elements * _transcendental_ns(node.op))


def milliseconds_on_cpu(layer: Layer) -> float:
    """If the CPU did a DPU layer's work."""
    elements, exponentials = max(math.prod(x.shape) for x in (layer, *layer.inputs)), layer.exponentials * _NS_WITH_NEON
    if layer.operators:
        return _milliseconds(elements, 0, elements * sum(map(_transcendental_ns, layer.operators)))
    if layer.is_convolution:
        return _milliseconds(max(elements, layer.weight_count), layer.multiplications, exponentials)
    return 0.0 if layer.shares_fix or layer.weight_count else _milliseconds(elements, 0, exponentials)


def conversion_milliseconds(ports: Iterable[Layer]) -> float:
    """Quantizing or dequantizing these tensors, transposing them, and passing them to or from the DPU."""
    return sum(math.prod(layer.shape) for layer in ports) * (_NS_PER_FLOAT + _NS_PER_INT8) / 1e6


def passing_milliseconds(ports: Iterable[Layer]) -> float:
    """The last of those alone."""
    return sum(math.prod(layer.shape) for layer in ports) * _NS_PER_INT8 / 1e6
