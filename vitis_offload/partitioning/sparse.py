"""A gather, a top-k or a grid_sample reads a subgraph's output where it lies, and converts only what it takes.

The rearrangements between the two become strides, and never run.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vitis_offload.cpu.in_place import READERS, Levels, Lying
from vitis_offload.cpu.sampling import MOST_POINTS, Operand, Sampling, Scale, weighted_samples
from vitis_offload.cpu.strides import Strides
from vitis_offload.graph.layer import Layer, ancestors
from vitis_offload.graph.source import Node, moved_values
from vitis_offload.ops.base.tracing import positions
from vitis_offload.partitioning import cost, rearrange

Downloads = Mapping[Node, tuple[Layer, tuple[int, ...]]]


class Reading(NamedTuple):
    """How a node is made from a port and some of the CPU's values."""

    port: Layer
    operands: list[Node]
    kernel: Callable[[Levels, Sequence[Any]], Any]
    milliseconds: float
    order: tuple[int, ...] | None = None  # of the node's axes in the kernel's result, if that is not its own
    reader: Node | None = None  # which is charged for it, where the node only rearranges that one's result


def _in_port(node: Node, downloads: Downloads) -> tuple[Layer, np.ndarray] | None:
    """The port that holds the value, and the place of each element there."""
    download, *moves = ancestors([node], lambda x: x.args[:1] if x.move and x not in downloads else [])
    if download not in downloads or download.dtype != "float32":
        return None
    places = rearrange.held_in(download.shape, downloads[download][1])
    for step in moves:
        places = step.move(places)
    return downloads[download][0], np.asarray(places)


def _one_by_one(node: Node, downloads: Downloads) -> Reading | None:
    found = _in_port(node.args[0], downloads) if node.op in READERS and not node.move else None
    strides = found and Strides.of(found[1])
    if not found or not strides or (node.op == "take" and node.attrs["axis"] is None):
        return None

    def kernel(levels: Levels, operands: Sequence[Any]) -> Any:
        return READERS[node.op](Lying(levels, strides), *operands, shape=node.shape, **node.attrs)

    return Reading(found[0], node.args[1:], kernel, cost.of_reading(node, strides.step(-1) == 1))


def _is_bilinear(node: Node) -> bool:
    is_flat = node.op == "image.grid_sample" and len(node.shape) == 4
    return is_flat and node.attrs["method"] == "bilinear" and node.attrs["padding_mode"] != "reflection"


def _weighed(node: Node) -> tuple[list[Node], Node] | None:
    """If it is sum(samples * weights): the steps from the samples up to the product, and the weights."""
    product = node.args[0] if node.op == "sum" else node
    for values, weights in (
        (product.args, product.args[::-1]) if product is not node and product.op == "multiply" else ()
    ):
        steps = ancestors([values], moved_values)
        if values.shape == product.shape and all(moved_values(x) or _is_bilinear(x) for x in steps):
            return steps, weights
    return None


def weighing_of_samples(nodes: Iterable[Node]) -> list[Node]:
    """What joins, weighs and adds samples. On the DPU it would need every one of them converted."""
    found: list[Node] = []
    for node in nodes:
        if weighed := _weighed(node):
            steps, weights = weighed
            found += [node, node.args[0], *(x for x in steps if x.op == "concat")]
            found += [x for x in ancestors([weights], moved_values) if x.op == "nn.softmax"]
    return found


def _operand(node: Node, index: np.ndarray, downloads: Downloads, tensors: list[Node]) -> Operand | None:
    """These elements of the node, as far back through rearrangements and scalars as they lie regularly."""
    gain, bias, found = 1.0, 0.0, None
    while strides := Strides.of(index):
        found, computed = (node, strides, gain, bias), [arg for arg in node.args if arg.value is None]
        scalars = [float(arg.value.item()) for arg in node.args if arg.value is not None and arg.value.size == 1]
        if node in downloads or len(computed) != 1:
            break
        if node.move:
            index = np.ravel(node.move(positions(node.args[0])))[index]
        elif node.op == "multiply" and scalars:
            gain *= scalars[0]
        elif scalars and (node.op == "add" or (node.op == "subtract" and computed[0] is node.args[0])):
            bias += gain * scalars[0] * (1 if node.op == "add" else -1)
        else:
            break
        node = computed[0]
    if found is None:
        return None
    tensors += [found[0]] * (found[0] not in tensors)
    return Operand(tensors.index(found[0]), *found[1:])


class _Terms(NamedTuple):
    """What is added up, as [sum, channel, point]."""

    samples: list[Node]
    numbers: np.ndarray  # of elements of the samples, which are numbered one after the other
    weights: tuple[Node, np.ndarray] | None  # and the place of each term's
    order: tuple[int, ...]  # of the result's axes, in sums and channels


def _terms(node: Node) -> _Terms | None:
    if _is_bilinear(node):
        return _Terms([node], positions(node).transpose(0, 2, 3, 1).reshape(-1, node.shape[1], 1), None, (0, 2, 3, 1))
    if not (found := _weighed(node)) or node.attrs["axis"] is None:
        return None
    (steps, weights), numbers, count = found, dict[Node, np.ndarray](), 0
    for step in steps:
        if parts := [numbers[x] for x in moved_values(step)]:
            numbers[step] = step.move(parts[0]) if step.move else np.concatenate(parts, step.attrs["axis"])
        else:
            numbers[step], count = positions(step) + count, count + math.prod(step.shape)
    samples, whole = list(filter(_is_bilinear, steps)), numbers[steps[-1]]
    summed = [axis % whole.ndim for axis in node.attrs["axis"]]
    places = np.broadcast_to(positions(weights), whole.shape)
    terms, places = (np.moveaxis(x, summed, range(-len(summed), 0)).reshape(*node.shape, -1) for x in (whole, places))
    for axis, size in enumerate(node.shape):
        if size == samples[0].shape[1] and not np.diff(places, axis=axis).any():
            terms, places = (np.moveaxis(x, axis, -2).reshape(-1, size, x.shape[-1]) for x in (terms, places))
            return _Terms(samples, terms, (weights, places), (*(x for x in range(len(node.shape)) if x != axis), axis))
    return None


def _in_new_order(node: Node, found: Mapping[Node, Reading]) -> tuple[_Terms, Node] | None:
    """If it only reorders the sums of a reading, the kernel can as well make them in that order."""
    reader, *moves = ancestors([node], lambda x: x.args[:1] if x.move else [])
    if node.op != "permute_dims" or reader not in found or not (terms := _terms(reader)):
        return None
    places, channels = rearrange.held_in(reader.shape, terms.order), terms.numbers.shape[1]
    for step in moves:
        places = step.move(places)
    if places.size != math.prod(reader.shape):
        return None
    sums = places.ravel()[::channels] // channels
    if not np.array_equal(places.reshape(-1, channels), sums[:, None] * channels + np.arange(channels)):
        return None
    weights = terms.weights and (terms.weights[0], terms.weights[1][sums])
    return _Terms(terms.samples, terms.numbers[sums], weights, tuple(range(len(node.shape)))), reader


def _scale(
    sample: Node, terms: _Terms, places: np.ndarray, downloads: Downloads, tensors: list[Node]
) -> tuple[Scale, np.ndarray] | None:
    """For terms that are all of this sample, whose map lies at these places. Also gives where each sum starts."""
    strides, (_, channels, *sizes) = Strides.of(places), sample.shape
    frame, channel, *at = np.unravel_index(terms.numbers[:, 0], sample.shape)
    if not strides or channels != terms.numbers.shape[1] or channel.any() or (frame != frame[:, :1]).any():
        return None
    across, down = strides.step(3), strides.step(2)
    if across is None or down is None or (channels > 1 and strides.step(1) != 1):
        return None
    if (np.diff(terms.numbers, axis=1) != math.prod(sizes)).any():
        return None
    grid = _operand(sample.args[1], positions(sample.args[1])[frame, :, at[0], at[1]], downloads, tensors)
    weights = terms.weights and _operand(terms.weights[0], terms.weights[1][:, 0], downloads, tensors)
    if not grid or (terms.weights and not weights):
        return None
    ways = sample.attrs["padding_mode"] == "border", bool(sample.attrs["align_corners"])
    scale = Scale(0, (places.shape[3], places.shape[2]), (across, down), *ways, grid, weights)
    return scale, places[frame[:, 0], 0, 0, 0]


def _by_vectors(terms: _Terms | None, downloads: Downloads) -> Reading | None:
    if terms is None or not 0 < terms.numbers.shape[2] <= MOST_POINTS or not terms.numbers.size:
        return None
    ports, scales, tensors, count = set[Layer](), list[tuple[Scale, np.ndarray]](), list[Node](), 0
    for sample in terms.samples:
        numbers, count = terms.numbers - count, count + math.prod(sample.shape)
        is_own = ((numbers >= 0) & (numbers < math.prod(sample.shape))).all((0, 1))
        weights = terms.weights and (terms.weights[0], terms.weights[1][..., is_own])
        own, held = terms._replace(numbers=numbers[..., is_own], weights=weights), _in_port(sample.args[0], downloads)
        if not held or not is_own.any() or not (scale := _scale(sample, own, held[1], downloads, tensors)):
            return None
        ports.add(held[0])
        scales.append(scale)
    (port, *others), first, channels = ports, scales[0][1], terms.numbers.shape[1]
    apart, starts, depth = [np.unique(own - first) for _, own in scales], Strides.of(first), port.shape[2]
    if others or not starts or any(len(x) > 1 for x in apart) or (first % depth + channels > depth).any():
        return None
    plan = Sampling(starts, channels, tuple(x._replace(start=int(by[0])) for (x, _), by in zip(scales, apart)))
    # Every corner must have the same channels, since those have scales of their own.
    if plan.points != terms.numbers.shape[2] or any(step % depth for x in plan.scales for step in (x.start, *x.steps)):
        return None
    return Reading(port, tensors, partial(weighted_samples, plan=plan), cost.of_sampling(plan), terms.order)


def readings(nodes: Iterable[Node], downloads: Downloads) -> dict[Node, Reading]:
    """`nodes` are the CPU's operators, in order."""
    found: dict[Node, Reading] = {}
    for node in nodes:
        if reading := _by_vectors(_terms(node), downloads) or _one_by_one(node, downloads):
            found[node] = reading
        elif (moved := _in_new_order(node, found)) and (reading := _by_vectors(moved[0], downloads)):
            found[node] = reading._replace(reader=moved[1])
    return found
