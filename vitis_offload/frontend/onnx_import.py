"""ONNX to Relax. ONNX Runtime gives the original's outputs, to check the import against."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from tvm import relax
from tvm.relax.frontend.onnx.onnx_frontend import ONNXGraphImporter

from vitis_offload.errors import OffloadError, first_line
from vitis_offload.frontend.examples import example_inputs
from vitis_offload.frontend.model import Imported, Model
from vitis_offload.frontend.relax_reader import read_relax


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


def _import(proto: Any, names: list[str], examples: list[np.ndarray]) -> Imported:
    opset = next((entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")), 1)
    importer = ONNXGraphImporter({name: list(x.shape) for name, x in zip(names, examples)}, "float32")
    try:
        module = relax.transform.FoldConstant()(importer.from_onnx(proto.graph, opset))
    except Exception as error:
        raise OffloadError(
            f"TVM cannot import this ONNX model ({first_line(error)}). Try the PyTorch model itself."
        ) from error
    results = [(importer._nodes.get(output), node) for node in proto.graph.node for output in node.output]
    origins = {var.name: _origin(node) for var, node in reversed(results) if isinstance(var, relax.Var)}
    outputs = [output.name for output in proto.graph.output]
    structure = {"tuple": list(range(len(outputs)))} if len(outputs) > 1 else 0
    return Imported(read_relax(module, origins, {}), names, outputs, structure)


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
