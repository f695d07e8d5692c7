"""The network as it was before --allow changed it, which is what refitting aims at."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import Conv
from vitis_offload.quantize.measuring.activations import Batch, to_torch

_HALVES = ("__above", "__excess")  # in the names of convolutions that make part of a pair, which no original has


def _convolutions(graph: LayerGraph, barred: set[str]) -> dict[Layer, tuple]:
    """Each with what identifies it in both networks. Layer names do not, since a rewrite shifts their numbers."""
    seen, keys = Counter[tuple](), {}
    for layer in graph.of(Conv):
        if layer.is_convolution and layer.origin not in barred:
            key = layer.origin, layer.shape, layer.groups
            seen[key] += 1
            keys[layer] = (*key, seen[key])
    return keys  # type: ignore[return-value]


class Original(NamedTuple):
    graph: LayerGraph
    batch: Batch

    def has_ports_of(self, graph: LayerGraph) -> bool:
        ours, theirs = ([layer.shape for layer in g.inputs + g.outputs] for g in (self.graph, graph))
        return ours == theirs

    def _sums(self) -> Iterator[tuple[Layer, Any]]:
        """Each layer's value before its activation, one layer at a time."""
        latest: list[Any] = [None]

        def compute(layer: Layer, *x: Any) -> Any:
            latest[0] = layer.linear(*x)
            return layer.activate(latest[0])

        return ((layer, latest[0]) for layer, _ in self.graph.walk([to_torch(x) for x in self.batch], compute))

    def aims(self, graph: LayerGraph) -> Callable[[Layer], Any]:
        """For each of the graph's convolutions, asked once: what it should give before its activation, or None."""
        halved = {x.origin for x in graph.of(Conv) if x.name.endswith(_HALVES)}
        ours, theirs = (_convolutions(each, halved) for each in (self.graph, graph))
        wanted, sums, ready = set(ours.values()) & set(theirs.values()), self._sums(), dict[tuple, Any]()

        def aim(conv: Layer) -> Any:
            if theirs.get(conv) not in wanted:
                return None
            while theirs[conv] not in ready:
                layer, value = next(sums)
                ready.update({ours[layer]: value} if ours.get(layer) in wanted else {})
            real = ready.pop(theirs[conv]).permute(0, 2, 3, 1).numpy()
            return torch.from_numpy(conv.held(real)).permute(0, 3, 1, 2)

        return aim
