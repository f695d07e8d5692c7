"""ONNX to Relax. ONNX Runtime gives the original's outputs, to check the import against."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator
from tvm import relax
from tvm.relax.frontend.onnx.onnx_frontend import ONNXGraphImporter

from vitis_offload.errors import OffloadError, first_line
from vitis_offload.frontend.examples import example_inputs
from vitis_offload.frontend.model import Imported, Model
from vitis_offload.frontend.relax_reader import read_relax

_PAD_MODES = {b"constant": "constant", b"reflect": "reflect", b"edge": "replicate"}
_NEVER_FOLDED = ("If", "Loop", "Scan", "RandomNormal", "RandomUniform")


def _origin(node: Any) -> str:
    """PyTorch's exporters record the module path: in the metadata, or as a name like /layer1/layer1.0/conv1/Conv."""
    scopes = {prop.key: prop.value for prop in node.metadata_props}.get("pkg.torch.onnx.name_scopes", "").split("'")[
        1::2
    ]
    if len(scopes) > 1:
        return scopes[-2]
    parts: list[str] = []
    for scope in node.name.strip("/").split("/")[:-1]:
        parts = [*parts[:-1], scope] if parts and scope.startswith(parts[-1] + ".") else [*parts, scope]
    return ".".join(parts) or node.name


class _Importer(ONNXGraphImporter):
    """TVM turns Clip, Pad and Dropout into opaque loops, which no pattern could claim. This keeps them operators."""

    def __init__(self, shapes: dict[str, list[int]], graph: Any) -> None:
        super().__init__(shapes, "float32")
        self.origins: dict[str, str] = {}
        self._upcoming = iter(graph.node)

    def _mended(self, op: str, inputs: Any, attrs: dict[str, Any]) -> Any:
        x, *rest = [inputs[index] for index in range(len(inputs))] or [None]
        if op == "Dropout" and attrs["tvm_custom"]["num_outputs"] == 1:
            return x
        if op not in ("Clip", "Pad") or not all(arg is None or hasattr(arg, "value") for arg in rest):
            return None
        first, second, third = ([None if arg is None else arg.value.numpy() for arg in rest] + [None] * 3)[:3]
        if op == "Clip":
            low = attrs.get("min", -math.inf) if first is None else first.item()
            return relax.op.clip(x, low, attrs.get("max", math.inf) if second is None else second.item())
        mode = _PAD_MODES.get(attrs.get("mode", b"constant"))
        if first is None or third is not None or mode is None or first.min() < 0:
            return None
        return relax.op.nn.pad(
            x, first.reshape(2, -1).T.ravel().tolist(), mode, 0.0 if second is None else float(second.item())
        )

    def _convert_operator(self, op: str, inputs: Any, attrs: dict[str, Any], opset: int) -> Any:
        mended, node = self._mended(op, inputs, attrs), next(self._upcoming, None)
        result = super()._convert_operator(op, inputs, attrs, opset) if mended is None else mended
        result = self.bb.emit(result) if isinstance(result, relax.Call) else result
        if node and isinstance(result, relax.Var):
            self.origins.setdefault(result.name, _origin(node))
        return result


def _fold_constants(graph: Any, opset: int) -> None:
    """Exporters compute pads and shapes with chains of operators, where TVM's importer wants plain constants."""
    known = {tensor.name: tensor for tensor in graph.initializer}
    for index in sorted(_evaluated(graph, known, opset), reverse=True):
        del graph.node[index]
    stored = {tensor.name for tensor in graph.initializer}
    graph.initializer.extend(tensor for name, tensor in known.items() if name not in stored)


def _evaluated(graph: Any, known: dict[str, Any], opset: int) -> Iterator[int]:
    """The nodes that depend on constants alone. Their results are added to `known`."""
    outputs = {output.name for output in graph.output}
    for index, node in enumerate(graph.node):
        inputs = [name for name in node.input if name]
        if node.domain or node.op_type in _NEVER_FOLDED or outputs & set(node.output) or set(inputs) - known.keys():
            continue
        values = {name: onnx.numpy_helper.to_array(known[name]) for name in inputs}
        results = ReferenceEvaluator(node, opsets={"": opset}).run(None, values)
        if all(isinstance(result, (np.ndarray, np.generic)) for result in results):
            known |= {name: onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in zip(node.output, results)}
            yield index


def _import(proto: Any, names: list[str], examples: list[np.ndarray]) -> Imported:
    opset = next((entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")), 1)
    try:
        _fold_constants(proto.graph, opset)
        importer = _Importer({name: list(x.shape) for name, x in zip(names, examples)}, proto.graph)
        module = relax.transform.FoldConstant()(importer.from_onnx(proto.graph, opset))
    except Exception as error:
        raise OffloadError(
            f"TVM cannot import this ONNX model ({first_line(error)}). Try the PyTorch model itself."
        ) from error
    outputs = [output.name for output in proto.graph.output]
    structure = {"tuple": list(range(len(outputs)))} if len(outputs) > 1 else 0
    return Imported(read_relax(module, importer.origins, {}), names, outputs, structure)


def load_onnx(path: Path, shapes: Sequence[tuple[int, ...]]) -> Model:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        proto = onnx.load(path)
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise OffloadError(f"{path} is not a usable ONNX model ({first_line(error)}).") from error
    inputs = session.get_inputs()
    names = [value.name for value in inputs]
    if not shapes:
        if any(not isinstance(size, int) for value in inputs for size in value.shape[1:]):
            raise OffloadError(
                f"The inputs of {path} have free sizes, {[v.shape for v in inputs]}. Give --input-shape."
            )
        shapes = [tuple(size if isinstance(size, int) else 1 for size in value.shape) for value in inputs]
    if len(shapes) != len(inputs):
        raise OffloadError(
            f"{path} has {len(inputs)} inputs ({', '.join(names)}), but {len(shapes)} shapes were given."
        )
    kinds = {value.name: value.type.tensor_type.elem_type for value in proto.graph.input}
    examples = [
        x.astype(onnx.helper.tensor_dtype_to_np_dtype(kinds[name])) for name, x in zip(names, example_inputs(shapes))
    ]
    return Model(
        path.stem, examples, lambda *x: session.run(None, dict(zip(names, x))), lambda: _import(proto, names, examples)
    )
