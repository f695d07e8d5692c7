"""Names for layers. They become tensor names, so they keep to what every XIR tool accepts."""

from __future__ import annotations

import re

from vitis_offload.graph.layer import LayerGraph

_LONGEST = 120


def name_layers(graph: LayerGraph, prefix: str = "", taken: set[str] | None = None) -> None:
    """Name each layer after its module path, uniquely. With a prefix, inputs and outputs are numbered instead."""
    taken = set() if taken is None else taken
    # VART finds a port by the first name that *contains* its own, so output_1 and output_10 must not meet.
    ends = {
        layer: f"{prefix}_{end}_{index:0{len(str(len(layers) - 1))}}"
        for end, layers in (("input", graph.inputs), ("output", graph.outputs))
        for index, layer in enumerate(layers)
    }
    for layer in graph.layers:
        wanted = ends[layer] if prefix and layer in ends else layer.origin or layer.kind
        stem = name = re.sub(r"[^0-9A-Za-z]", "_", wanted)[-_LONGEST:]
        count = 1
        while name in taken:
            count += 1
            name = f"{stem}__{count}"
        taken.add(name)
        layer.name = name
