"""Fourier transforms: which become layers with fixed weights, and what must stay in float around the others.

A spectrum's weak bins lie far below int8's step. That does no harm if a learned layer reads the bins as they are,
and ruins them if a logarithm, a root, a ratio or a phase comes first.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np
from tvm import relax

from vitis_offload.graph.layer import ancestors
from vitis_offload.graph.source import Node, SourceGraph, is_heavy, moved_values

_LONGEST_DENSE = 1024  # whose weights are 1 MB of int8
_FEWEST_BINS = 16  # that a layer must read as its channels
_FEWEST_TAPS, _LOBE, _IN_LOBE = 32, 7, 0.9  # of a filter for one frequency: so much of its power is in so many bins
_LEVEL_ON_DPU = (
    "add",
    "subtract",
    "multiply",
    "negative",
    "square",
    "concat",
)  # but no root, which would magnify the rounding
_KEEP_THE_RANGE = (
    *(*_LEVEL_ON_DPU, "divide", "power", "sqrt", "rsqrt", "abs", "astype"),
    *("clip", "nn.relu", "maximum", "minimum", "where", "sum", "mean", "max", "nn.pad"),
)
_NARROW_THE_RANGE = ("log", "atan2", "atan")


def _is_filter_bank(node: Node) -> bool:
    """A convolution that is a Fourier transform written by hand, as torchlibrosa and nnAudio have it."""
    weights = node.args[1].value if node.op in ("nn.conv1d", "nn.conv2d") else None
    if weights is None or weights[0].size != max(weights.shape[2:]) or weights[0].size < _FEWEST_TAPS:
        return False
    powers = np.sort(np.abs(np.fft.rfft(weights.reshape(len(weights), -1))) ** 2)
    return bool(powers[:, -_LOBE:].sum() > _IN_LOBE * powers.sum())


def _pools_bins(node: Node) -> bool:
    """As mel filters do: with no negative weight, weak bins stay weak."""
    return is_heavy(node) and any(arg.value is not None and (arg.value >= 0).all() for arg in node.args)


def _spectrum(nodes: list[Node], transforms: Collection[Node]) -> set[Node]:
    """The transforms, and the values that have their range. A sum with anything else is no longer a spectrum."""
    found = set(transforms)
    for node in nodes:
        reads = [arg in found for arg in node.args if arg.value is None]
        if any(reads) and (node.move or node.op in _KEEP_THE_RANGE or _pools_bins(node)):
            found |= {node} if all(reads) or node.op != "add" else set()
    return found


def _readers(nodes: list[Node], values: set[Node]) -> list[Node]:
    return [node for node in nodes if node not in values and not values.isdisjoint(node.args)]


def kept_in_float(nodes: list[Node]) -> list[Node]:
    """The spectra that the CPU makes, or should, up to and with the step that narrows their range."""
    banks = list(filter(_is_filter_bank, nodes))
    filtered = _spectrum(nodes, banks)
    logs = [node for node in _readers(nodes, filtered) if node.op == "log"]
    under_logs = set(ancestors(logs, lambda node: [arg for arg in node.args if arg in filtered]))
    values = _spectrum(nodes, [node for node in nodes if node.op == "fft" or (node in banks and node in under_logs)])
    ends = [node for node in _readers(nodes, values) if node.op in _NARROW_THE_RANGE]
    return [node for node in nodes if node in values and node.op != "fft" and not node.move] + ends


def _without_its_root(node: Node) -> Node | None:
    """The square of a magnitude."""
    if node.op != "multiply" or node.args[0] is not node.args[1] or node.args[0].op != "sqrt":
        return None
    total = node.args[0].args[0]
    is_power = total.op == "add" and all(x.op == "multiply" and x.args[0] is x.args[1] for x in total.args)
    return total if is_power else None


def _one_of_a_pair(node: Node) -> Node | None:
    """The real or the imaginary part, picked from the two side by side."""
    pairs = node.args[0] if node.move else node
    if not node.move or pairs.op != "concat" or [x.shape[-1] for x in (pairs, *pairs.args)] != [2, 1, 1]:
        return None
    picked = node.move(np.arange(math.prod(pairs.shape)).reshape(pairs.shape)).ravel()
    for index, part in enumerate(pairs.args):
        if np.array_equal(picked, np.arange(index, math.prod(pairs.shape), 2)):
            shape = node.shape
            return replace(
                node,
                op="reshape",
                args=[part],
                attrs={},
                build=lambda x, shape=shape: relax.op.reshape(x, shape),
                move=lambda x, shape=shape: x.reshape(shape),  # type: ignore[misc]
            )
    return None


def _of_real_rows(node: Node) -> bool:
    return node.op == "fft" and len(node.args) == 3 and node.attrs["axis"] == len(node.shape) - 1


def _with_its_window(node: Node) -> Node | None:
    if not _of_real_rows(node) or node.args[0].op != "multiply":
        return None
    windowed, gains, turns = node.args
    for x, window in (windowed.args, windowed.args[::-1]):
        if window.value is not None and x.shape == windowed.shape and math.prod(window.shape[:-1]) == 1:
            return replace(node, args=[x, Node.constant(gains.value * window.value.ravel()), turns])
    return None


def _suits_the_dpu(node: Node, graph: SourceGraph) -> bool:
    """Only learned layers read it, with the bins as their channels, so it joins their subgraph."""
    if not _of_real_rows(node) or node.args[2].shape[1] > _LONGEST_DENSE:
        return False
    nodes = graph.nodes()
    values = _spectrum(nodes, [node])
    steps = [x for x in values - {node} if not x.move and not _pools_bins(x)]
    channels = {"nn.conv1d": 1, "matmul": -1}
    return (
        values.isdisjoint(graph.outputs)
        and all(x.op in _LEVEL_ON_DPU and x.shape[-1] > 2 for x in steps)
        and all(x.op in channels and x.args[0].shape[channels[x.op]] >= _FEWEST_BINS for x in _readers(nodes, values))
    )


def _as_dense(node: Node) -> Node:
    x, gains, turns = node.args
    assert gains.value is not None and turns.value is not None
    # The DPU would copy the samples of overlapping or padded frames one by one.
    if x.move and any(step.op == "take" for step in ancestors([x], moved_values)):
        x = replace(x, op="framing", move=None)
    at = np.outer(np.arange(x.shape[-1]), np.arange(node.attrs["bins"])) % turns.shape[1]
    weights = Node.constant(gains.value[:, None] * np.hstack([part[at] for part in turns.value]))
    return replace(node, op="matmul", args=[x, weights], attrs={}, build=relax.op.matmul)


def simplify_spectra(graph: SourceGraph) -> SourceGraph:
    if not any(node.op == "fft" for node in graph.nodes()):
        return graph
    for rule in (_without_its_root, _one_of_a_pair, _with_its_window):
        graph = graph.rewritten(rule)
    # A node is copied when its arguments change, and its attributes are not.
    dense = [node.attrs for node in graph.nodes() if _suits_the_dpu(node, graph)]
    return graph.rewritten(
        lambda node: _as_dense(node) if any(node.attrs is attrs for attrs in dense) else None,
        "Fourier transform made a layer with fixed weights",
    )
