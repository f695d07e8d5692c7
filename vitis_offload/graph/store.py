"""Layer graphs on disk: an .npz of the arrays, with the structure as JSON inside it. No pickle."""

from __future__ import annotations

import dataclasses
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from vitis_offload.errors import OffloadError, malformed
from vitis_offload.graph.layer import Layer, LayerGraph


def flattened(graph: LayerGraph) -> dict[str, Any]:
    """Each layer's fields, with its inputs as positions. Bundles and the cache both keep this."""
    position = {layer: index for index, layer in enumerate(graph.layers)}
    layers = [
        {field.name: getattr(layer, field.name) for field in dataclasses.fields(layer)}
        | {"type": type(layer).__name__, "inputs": [position[source] for source in layer.inputs]}
        for layer in graph.layers
    ]
    return {"layers": layers, **{end: [position[x] for x in getattr(graph, end)] for end in ("inputs", "outputs")}}


def restored(structure: dict[str, Any]) -> LayerGraph:
    """The layer types must have been imported, from `vitis_offload.ops`."""
    layers: list[Layer] = []
    for entry in structure["layers"]:
        values: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in entry.items()}
        values["inputs"] = [layers[index] for index in values["inputs"]]
        layers.append(Layer.kinds[values.pop("type")](**values))
    return LayerGraph([layers[i] for i in structure["inputs"]], [layers[i] for i in structure["outputs"]])


def save_graph(graph: LayerGraph, path: Path) -> None:
    structure, arrays = flattened(graph), dict[str, Any]()
    for index, entry in enumerate(structure["layers"]):
        arrays |= {f"{index}.{key}": entry.pop(key) for key in list(entry) if isinstance(entry[key], np.ndarray)}
    np.savez(path, structure=np.frombuffer(json.dumps(structure).encode(), np.uint8), **arrays)


def load_graph(path: Path) -> LayerGraph:
    try:
        with malformed(str(path)), np.load(path) as file:
            structure = json.loads(file["structure"].tobytes())
            for key in set(file.files) - {"structure"}:
                index, name = key.split(".")
                structure["layers"][int(index)][name] = file[key]
            return restored(structure)
    except zipfile.BadZipFile as error:
        raise OffloadError(f"{path} is damaged ({error}). Build the bundle again.") from None
