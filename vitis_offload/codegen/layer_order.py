"""The order in which layers run. Only neighbours in it can share a task, and so a map on chip."""

from __future__ import annotations

import math

from vitis_offload.graph.layer import Layer, LayerGraph


def _only_finishes(layer: Layer) -> bool:
    """As an activation does."""
    return layer.is_pixelwise and not layer.is_convolution and not layer.only_moves and len(set(layer.inputs)) == 1


def _narrows(layer: Layer, source: Layer) -> bool:
    pointwise = layer.is_convolution and layer.is_pixelwise and layer.inputs == [source]
    return pointwise and math.prod(layer.shape) < math.prod(source.shape)


def running_order(graph: LayerGraph) -> list[Layer]:
    """The graph's own, but the last reader of a map follows the reader before it, if it makes a narrower one.

    So the second branch of a CSP block reads its input while that is on chip, and only what it makes has to wait.
    """
    users, done = graph.users(), dict[Layer, None]()

    def run(layer: Layer | None) -> None:
        while layer:
            done[layer], (user, *others) = None, set(users[layer]) or {None}
            layer = user if user and not others and _only_finishes(user) else None

    for layer in graph.layers:
        if layer not in done:
            run(layer)
            for source in layer.inputs if layer.is_convolution else ():
                left = [user for user in users[source] if user not in done]
                if len(left) == 1 and left[0] and _narrows(left[0], source):
                    run(left[0])
    return list(done)
