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


def save_graph(graph: LayerGraph, path: Path) -> None:
    position = {layer: index for index, layer in enumerate(graph.layers)}
    arrays: dict[str, Any] = {}
    layers = []
    for layer, index in position.items():
        values = {field.name: getattr(layer, field.name) for field in dataclasses.fields(layer)}
        arrays |= {f"{index}.{key}": value for key, value in values.items() if isinstance(value, np.ndarray)}
        plain = {key: value for key, value in values.items() if not isinstance(value, np.ndarray)}
        layers.append({**plain, "type": type(layer).__name__, "inputs": [position[source] for source in layer.inputs]})
    ends = {"inputs": [position[x] for x in graph.inputs], "outputs": [position[x] for x in graph.outputs]}
    np.savez(path, structure=np.frombuffer(json.dumps({"layers": layers, **ends}).encode(), np.uint8), **arrays)


def load_graph(path: Path) -> LayerGraph:
    """The layer types must have been imported, from `vitis_offload.ops`."""
    try:
        with malformed(str(path)), np.load(path) as file:
            structure = json.loads(file["structure"].tobytes())
            for key in set(file.files) - {"structure"}:
                index, name = key.split(".")
                structure["layers"][int(index)][name] = file[key]
            layers: list[Layer] = []
            for entry in structure["layers"]:
                values: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in entry.items()}
                values["inputs"] = [layers[index] for index in values["inputs"]]
                layers.append(Layer.kinds[values.pop("type")](**values))
            return LayerGraph([layers[i] for i in structure["inputs"]], [layers[i] for i in structure["outputs"]])
    except zipfile.BadZipFile as error:
        raise OffloadError(f"{path} is damaged ({error}). Build the bundle again.") from None
