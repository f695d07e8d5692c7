"""A FILE.py that names a model may add its CLASSES, and a `decode` that is traced onto the model's end."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from vitis_offload.errors import OffloadError, first_line
from vitis_offload.frontend.from_torch import torch_import
from vitis_offload.frontend.model import Imported, Model
from vitis_offload.graph.source import DECODING, SourceGraph

_RETURNS = "boxes (..., 4), scores (..., classes) and perhaps points (..., points, 2 or 3), as PyTorch tensors"
_THRESHOLDS = {"conf": (float, 0, 1), "iou": (float, 0, 1), "max_det": (int, 1, 30_000), "agnostic": (bool, 0, 1)}


class _Decoder(nn.Module):
    """Gives one row for each box, as the head `decoded` reads them."""

    def __init__(self, decode: Callable[..., Any], path: Path) -> None:
        super().__init__()
        self.decode, self.path = decode, path
        kinds = [x.kind for x in inspect.signature(decode).parameters.values() if x.default is x.empty]
        self.takes_one = kinds == [inspect.Parameter.POSITIONAL_OR_KEYWORD]

    def forward(self, *outputs: torch.Tensor) -> dict[str, torch.Tensor]:
        own = [y.clone() for y in outputs]  # it may write into them
        made = self.decode(own) if self.takes_one and len(own) > 1 else self.decode(*own)
        parts = [x for x in made if x is not None] if isinstance(made, (tuple, list)) else [made]
        if len(parts) in (2, 3) and all(map(torch.is_tensor, parts)) and parts[0].shape[-1:] == (4,):
            boxes, scores, *points = (x.float() for x in parts)
            cells, count = _sizes(boxes.shape[:-1]), boxes.numel() // 4
            has_points = all(x.ndim > 2 and _sizes(x.shape[:-2]) == cells and x.shape[-1] in (2, 3) for x in points)
            if count and has_points and cells in (_sizes(scores.shape), _sizes(scores.shape[:-1])):
                rows = {"boxes": boxes.reshape(1, count, 4), "scores": scores.reshape(1, count, -1)}
                return rows | ({"points": points[0].reshape(1, count, *points[0].shape[-2:])} if points else {})
        got = ", ".join(str(tuple(x.shape)) if torch.is_tensor(x) else f"a {type(x).__name__}" for x in parts)
        raise OffloadError(f"`decode` in {self.path} must return {_RETURNS}, and it returns {got or 'nothing'}.")


def _sizes(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _joined(network: Imported, decoding: Imported) -> Imported:
    given = dict(zip(decoding.graph.inputs, network.graph.outputs))
    for node in decoding.graph.nodes():
        node.args, node.origin = [given.get(arg, arg) for arg in node.args], DECODING
    graph = SourceGraph(network.graph.inputs, [given.get(node, node) for node in decoding.graph.outputs])
    return replace(decoding, graph=graph, input_names=network.input_names)


def _followed(model: Model, decoder: _Decoder) -> Model:
    def import_graph() -> Imported:
        try:
            decoding = torch_import.import_program(torch_import.export(decoder, model.example_outputs))
        except OffloadError as error:
            raise OffloadError(
                f"`decode` in {decoder.path} cannot be traced. It must return every cell, by PyTorch's operators "
                f"alone; thresholds and suppression are done for it.\n{error}"
            ) from error
        return _joined(model.import_graph(), decoding)

    return replace(model, run=lambda *x: torch_import.run_module(decoder, *model.run(*x)), import_graph=import_graph)


def _thresholds(stated: Any, path: Path) -> Any:
    def is_sound(name: str) -> bool:
        kind, least, most = _THRESHOLDS[name]
        return isinstance(stated[name], (kind, int)) and least <= stated[name] <= most

    if not isinstance(stated, Mapping) or not all(name in _THRESHOLDS and is_sound(name) for name in stated):
        raise OffloadError(
            f'THRESHOLDS in {path} is a dictionary such as {{"conf": 0.5, "iou": 0.45}}, which may have max_det and '
            f"agnostic too, and not {stated!r:.80}."
        )
    return {name: _THRESHOLDS[name][0](value) for name, value in stated.items()}


def applied(model: Model, code: Any, path: Path) -> Model:
    """`code` is the file, after it was run."""
    names = getattr(code, "CLASSES", model.classes)
    if not isinstance(names, (list, tuple)) or not all(isinstance(name, str) for name in names):
        raise OffloadError(f"CLASSES in {path} must be a list of names, not {names!r:.80}.")
    model.name, model.classes = path.stem, list(names)
    return _with_decoding(model, code, path) if hasattr(code, "decode") else model


def _with_decoding(model: Model, code: Any, path: Path) -> Model:
    if not callable(code.decode):
        raise OffloadError(f"`decode` in {path} must be a function that returns {_RETURNS}.")
    decoder, own = _Decoder(code.decode, path), model.example_outputs
    try:
        count = torch_import.run_module(decoder, *own)[1].shape[2]
    except OffloadError:
        raise
    except Exception as error:
        shapes = ", ".join(str(y.shape) for y in own)
        raise OffloadError(f"`decode` in {path} fails on the model's outputs, {shapes}: {first_line(error)}") from error
    if hasattr(code, "CLASSES") and len(model.classes) != count:
        raise OffloadError(f"CLASSES in {path} has {len(model.classes)} names, and `decode` gives {count} scores.")
    model.head, model.suppression = "decoded", _thresholds(getattr(code, "THRESHOLDS", {}), path)
    if quantization := model.quantization:  # which its importer goes on reading, so it must stay the same object
        run, on_data = quantization.run, quantization.on_data
        quantization.run = lambda *x: torch_import.run_module(decoder, *run(*x))
        quantization.on_data = lambda samples: _followed(on_data(samples), decoder)
    return _followed(model, decoder)
