"""Names for layers. They become tensor names, so they keep to what every XIR tool accepts."""

from __future__ import annotations

import re

from vitis_offload.graph.layer import LayerGraph

_LONGEST = 120


def name_layers(graph: LayerGraph, prefix: str = "", taken: set[str] | None = None) -> None:
    """Name each layer after its module path, uniquely. With a prefix, inputs and outputs are numbered instead."""
    taken = set() if taken is None else taken
    ends = {layer: f"{prefix}_input_{index}" for index, layer in enumerate(graph.inputs)}
    ends |= {layer: f"{prefix}_output_{index}" for index, layer in enumerate(graph.outputs)}
    for layer in graph.layers:
        wanted = ends[layer] if prefix and layer in ends else layer.origin or layer.kind
        stem = name = re.sub(r"[^0-9A-Za-z]", "_", wanted)[-_LONGEST:]
        count = 1
        while name in taken:
            count += 1
            name = f"{stem}__{count}"
        taken.add(name)
        layer.name = name
