"""One pass over the source graph that turns every node that the DPU can run into layers."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np

from vitis_offload.dpu.target import Target
from vitis_offload.graph.layer import Layer, ancestors
from vitis_offload.graph.source import Node
from vitis_offload.ops import Constant, Input, Reshape, Retouch
from vitis_offload.ops.base.patterns import PATTERNS, Layout, Placed, Unsupported
from vitis_offload.ops.blocks.magnitude import root_of_squares
from vitis_offload.ops.blocks.retouching import retouching_of
from vitis_offload.ops.blocks.spelled_norms import spelled_norm
from vitis_offload.ops.curves.curve import function_of_one_tensor
from vitis_offload.partitioning import rearrange, reasons

# Raises Unsupported for a layer that another back end cannot take.
LayerCheck = Callable[[Layer, Target], None]


class Matcher:
    """The `Context` that patterns see. `barred` are the nodes that must stay on the CPU, with the reasons.

    `blocks` is the reason for which all attention and norms must, or that for some of them by name.
    """

    def __init__(
        self,
        nodes: list[Node],
        outputs: list[Node],
        target: Target,
        barred: dict[Node, Unsupported],
        check: LayerCheck | None,
        blocks: Unsupported | Mapping[str, Unsupported],
    ) -> None:
        self._refused_blocks, self._users = blocks, {node: list[Node]() for node in nodes}
        self._blocks, seen = dict[Node, str](), Counter[str]()
        for node in nodes:
            seen[node.op] += 1
            self._blocks[node] = f"{node.op} {seen[node.op]}"
            for arg in node.args:
                self._users[arg].append(node)
        self.target, self._check = target, check
        self.for_amd_compiler = check is not None
        self.order = {node: index for index, node in enumerate(nodes) if node.args and node not in barred}
        found = [x for x in map(retouching_of, outputs) if x and not self._refusal(x.first)]
        self.retouching, self._retouched = {node for x in found for node in x.steps}, {x.first for x in found}
        self.held: dict[Node, Placed] = {}
        self.reasons = dict(barred)
        self.owners: dict[Layer, Node] = {}
        self.imports: dict[Layer, tuple[Node, Layout]] = {}  # Input layers, and the CPU's values that feed them
        self.notes: Counter[str] = Counter()
        self._taken: dict[tuple[Node, tuple[int, ...], tuple[int, ...]], Layer] = {}
        for node in nodes:
            if node.args and node not in barred:
                try:
                    self.held[node] = self._lower(node)
                except Unsupported as refusal:
                    self.reasons[node] = refusal
        for node in outputs:  # a pixel shuffle or a slice at the very end
            layout = Layout.channels_at(1, node.shape) if len(node.shape) == 4 and node.shape[0] == 1 else None
            if (
                layout
                and node in self.held
                and self.held[node].order is None
                and (layer := self._realize(node, layout))
            ):
                self.held[node] = Placed(layer, layout.order)

    def _by_its_pattern(self, node: Node) -> Placed:
        if node.op not in PATTERNS:
            raise reasons.no_engine(node.op)
        if refusal := reasons.wrong_type(node):
            raise refusal
        return PATTERNS[node.op](node, self)

    def _lower(self, node: Node) -> Placed:
        if node.move:
            if node.args[0] not in self.held or node.dtype != "float32":
                raise reasons.ONLY_MOVES
            return rearrange.moved(self.held[node.args[0]], node)
        held = spelled_norm(node, self) or root_of_squares(node, self) or function_of_one_tensor(node, self)
        held = held or self._by_its_pattern(node)
        if not held.layer.inputs:  # it does nothing, but the DPU must have something to return
            held = held._replace(layer=Reshape(inputs=[held.layer], shape=held.layer.shape))
        if node in self._retouched:
            held = held._replace(layer=Retouch(inputs=[held.layer], shape=held.layer.shape, block=self.block(node)))
        self._adopt(held.layer, node)
        return held

    def _adopt(self, layer: Layer, node: Node) -> None:
        new = [x for x in ancestors([layer], lambda x: [] if x in self.owners else x.inputs) if x not in self.owners]
        for x in new:
            if self._check:
                self._check(x, self.target)
        for x in new:
            self.owners[x], x.origin = node, node.origin

    def _realize(self, node: Node, layout: Layout) -> Layer | None:
        held = self.held[node]
        layer = rearrange.realized(held, node.shape, layout) if node.dtype == "float32" else None
        try:
            if layer:
                self._adopt(layer, node if node.move else self.owners[held.layer])
        except Unsupported:
            return None
        if layer and node.move:
            self.note(
                "permutes and reshapes cancelled" if layer is held.layer else "rearrangement turned into DPU addressing"
            )
        return layer

    def placed(self, node: Node) -> Placed | None:
        return self.held.get(node)

    def layout(self, *nodes: Node) -> Layout:
        dims = nodes[0].shape
        usual = Layout.channels_at(min(1, len(dims) - 1), dims)
        for held in (self.held[node] for node in nodes if node in self.held):
            if held.order is None:
                lying = rearrange.as_it_lies(held.layer, rearrange.indices(held, dims))
                in_heads = lying.order[-1] == len(dims) - 1 and lying.shape[2] > dims[-1] > 1
                options = (*[lying] * in_heads, usual, Layout.channels_at(len(dims) - 1, dims), lying)
                return next((option for option in options if rearrange.realized(held, dims, option)), usual)
            # Axes of size 1 can stand anywhere; prefer the reading in which the channels are where they usually are.
            for option in (usual, *(Layout.channels_at(axis, dims) for axis in reversed(range(len(dims))))):
                if option.shape[2] == held.layer.shape[2] and rearrange.same_order(option.order, held.order, dims):
                    return option
            return Layout(held.order, held.layer.shape)
        return usual

    def take(self, node: Node, layout: Layout) -> Layer:
        key = (node, tuple(axis for axis in layout.order if node.shape[axis] > 1), layout.shape)
        if key not in self._taken:
            assert math.prod(node.shape) == math.prod(layout.shape)
            layer = self._realize(node, layout) if node in self.held else None
            if node.value is not None:
                layer = Constant(
                    shape=layout.shape, data=node.value.transpose(layout.order).reshape(layout.shape).copy()
                )
            elif layer is None:
                layer = Input(shape=layout.shape, origin=node.origin)
                self.imports[layer] = (node, layout)
            self._taken[key] = layer
        return self._taken[key]

    def elements(self, node: Node, index: np.ndarray) -> tuple[Layer, np.ndarray]:
        held = self.held.get(node)
        if held is None:
            first, last = (np.unravel_index(index.ravel()[at], node.shape) for at in (0, index.shape[-1] - 1))
            moved = np.flatnonzero(np.not_equal(first, last))
            layout = Layout.channels_at(int(moved[-1]) if len(moved) else len(node.shape) - 1, node.shape)
            held = Placed(self.take(node, layout), layout.order)
        return held.layer, rearrange.indices(held, node.shape).ravel()[index]

    def settled(self, held: Placed) -> Placed:
        return held if held.index is None else rearrange.at(held.layer, held.index)

    def users(self, node: Node) -> list[Node]:
        return self._users[node]

    def _refusal(self, node: Node) -> Unsupported | None:
        refused = self._refused_blocks
        return refused if isinstance(refused, Unsupported) else refused.get(self._blocks[node])

    def block(self, node: Node) -> str:
        if refusal := self._refusal(node):
            raise refusal
        return self._blocks[node]

    def note(self, rewrite: str) -> None:
        self.notes[rewrite] += 1
