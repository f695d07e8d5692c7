"""ONNX to Relax, node by node. ONNX Runtime gives the original's outputs, to check the import against."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from tvm import relax
from tvm.relax.frontend.onnx import onnx_frontend

from vitis_offload.errors import OffloadError, first_line
from vitis_offload.frontend.examples import example_inputs
from vitis_offload.frontend.from_onnx import (  # noqa: F401 (they register)
    onnx_front,
    onnx_maps,
    onnx_recurrent,
    onnx_spectra,
    onnx_tensors,
    ultralytics_models,
)
from vitis_offload.frontend.from_onnx.onnx_node import CONVERTERS, Call, evaluate, session
from vitis_offload.frontend.from_onnx.onnx_pairs import join_pairs
from vitis_offload.frontend.from_onnx.onnx_quantized import Grid, dequantized, input_grid, refuse_other_formats
from vitis_offload.frontend.from_onnx.onnx_resizing import at_size
from vitis_offload.frontend.from_onnx.onnx_saturation import saturating, within_range
from vitis_offload.frontend.from_onnx.onnx_suppression import cut_suppression
from vitis_offload.frontend.lowering.expressions import Refused, cast, constant, dtype, emit, items, main_module
from vitis_offload.frontend.lowering.relax_reader import read_relax
from vitis_offload.frontend.lowering.resizing import Coordinates
from vitis_offload.frontend.model import Imported, Model, Quantization

_RANDOM = ("RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike", "Bernoulli", "Multinomial")
_SIZED_BY_DATA = ("NonMaxSuppression", "NonZero", "Unique", "Compress", "Range", "ConstantOfShape")
_GIVE_A_SEQUENCE = ("SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert", "SplitToSequence")
_SET_THE_TYPE = ("Cast", "CastLike", "DequantizeLinear")
_TYPES = ("float16", "float32", "float64", "bool", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)))


def _origin(node: Any) -> str:
    """PyTorch's exporters record the module path: in the metadata, or as a name like /layer1/layer1.0/conv1/Conv."""
    metadata = {prop.key: prop.value for prop in node.metadata_props}
    scopes = metadata.get("pkg.torch.onnx.name_scopes", "").split("'")[1::2]
    if len(scopes) > 1:
        return scopes[-2]
    parts: list[str] = []
    for scope in node.name.strip("/").split("/")[:-1]:
        parts = [*parts[:-1], scope] if parts and scope.startswith(parts[-1] + ".") else [*parts, scope]
    return ".".join(parts) or node.name


def _text(value: Any) -> Any:
    if isinstance(value, list):
        return [_text(item) for item in value]
    return value.decode() if isinstance(value, bytes) else value


def _holds(x: Any, kind: str) -> bool:
    if isinstance(x, np.ndarray):
        return x.dtype == kind
    return x is not None and isinstance(x.ty, relax.TensorType) and dtype(x) == kind


def _recast(x: Any, old: str, new: str) -> Any:
    if not _holds(x, old):
        return x
    return x.astype(new) if isinstance(x, np.ndarray) else cast(x, new)


class _Importer:
    """A value is an array if it does not depend on the inputs, and else a Relax expression."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.values: dict[str, Any] = {"": None}
        self.origins: dict[str, str] = {}
        self.coordinates: dict[str, Coordinates] = {}
        self._tvm_converters = onnx_frontend._get_convert_map()

    def _by_tvm(self, call: Call, attrs: dict[str, Any]) -> Any:
        if call.op not in self._tvm_converters:
            raise Refused("there is no converter for it")
        attrs = {name: tuple(value) if isinstance(value, list) else value for name, value in attrs.items()}
        attrs["tvm_custom"] = {"name": call.op, "num_outputs": call.outputs}
        convert = self._tvm_converters[call.op].get_converter(self.opset)
        builder = relax.BlockBuilder.current()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result = builder.normalize(convert(builder, onnx_frontend.onnx_input(call.tensors()), attrs, [{}, {}]))
        return items(result) if isinstance(result.ty, relax.TupleType) and call.op not in _GIVE_A_SEQUENCE else result

    def _results(self, node: Any) -> list[Any]:
        op, inputs = node.op_type, [self.values[name] for name in node.input]
        attrs = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        known = all(value is None or isinstance(value, np.ndarray) for value in inputs)
        if op in _RANDOM:
            raise Refused("it draws random numbers, and a bundle cannot. Pass them in as an input")
        if op == "Constant" and "value" in attrs:
            return [onnx.numpy_helper.to_array(attrs["value"])]
        if op == "If" and known:
            return self.graph(attrs["then_branch" if inputs[0].item() else "else_branch"])
        if op in ("If", "Loop", "Scan"):
            raise Refused("it branches or loops, and a bundle needs one fixed graph")
        if known and "Sequence" not in op:
            return evaluate(node, {name: self.values[name] for name in node.input if name}, self.opset)
        if op in _SIZED_BY_DATA:
            raise Refused("its size depends on the data, and a bundle needs fixed shapes. Export the model without it")
        plain = {name: _text(value) for name, value in attrs.items()}
        # As ONNX Runtime does, compute in float32 what is stored in float16.
        halves = op not in _SET_THE_TYPE and any(_holds(x, "float16") for x in inputs)
        inputs = [_recast(x, "float16", "float32") for x in inputs] if halves else inputs
        call = Call(op, inputs, plain, len(node.output), self.opset, self.coordinates)
        results = CONVERTERS[op](call) if op in CONVERTERS and not node.domain else self._by_tvm(call, attrs)
        results = [emit(y) for y in (results if isinstance(results, list) else [results])]
        return [_recast(y, "float32", "float16") for y in results] if halves else results

    def _convert(self, node: Any) -> None:
        results = self._results(node)
        names = [name for name in node.output if name] if len(results) < len(node.output) else node.output
        if len(results) < len(names):
            raise Refused(f"only its first {len(results)} outputs can be computed")
        for name, result in zip(names, results):
            if isinstance(result, relax.Var):
                self.origins.setdefault(result.name, _origin(node))
            if name:
                self.values[name] = result

    def graph(self, graph: Any) -> list[Any]:
        self.values |= {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        for node in graph.node:
            try:
                self._convert(node)
            except OffloadError:
                raise
            except Exception as error:
                why = error if isinstance(error, Refused) else f"TVM fails on it ({first_line(error)})"
                where = f" {node.name!r}" if node.name else ""
                raise OffloadError(f"The ONNX model's {node.op_type}{where} cannot be imported: {why}.") from error
        return [self.values[output.name] for output in graph.output]

    def module(self, graph: Any, inputs: Mapping[str, np.ndarray]) -> Any:
        params = [
            relax.Var(f"input{index}", relax.TensorType(x.shape, str(x.dtype)))
            for index, x in enumerate(inputs.values())
        ]
        self.values |= dict(zip(inputs, params))
        return main_module(params, lambda: [constant(y) if isinstance(y, np.ndarray) else y for y in self.graph(graph)])


def _import(original: Any, inputs: Mapping[str, np.ndarray], fixes: Mapping[str, int]) -> Imported:
    """The tensors that `fixes` names are outputs for a while, which keeps them apart through every rewrite."""
    outputs = [output.name for output in original.graph.output]
    inner = [name for name in fixes if name not in outputs]
    try:
        proto = onnx_front.simplified(original, inputs, inner)
    except Exception as error:
        raise OffloadError(
            f"This ONNX model, of opset {onnx_front.opset_of(original)}, cannot be simplified ({first_line(error)}). "
            f"Export it again with opset {onnx_front.OPSET}, or try the PyTorch model itself."
        ) from error
    importer = _Importer(onnx_front.opset_of(proto))
    graph = read_relax(importer.module(proto.graph, inputs), importer.origins, importer.coordinates)
    for name, node in zip(outputs + inner, graph.outputs):
        if name in fixes:  # of two roundings in a row, the coarser counts
            node.given_fix = fixes[name] if node.given_fix is None else min(fixes[name], node.given_fix)
    del graph.outputs[len(outputs) :]
    structure = {"tuple": list(range(len(outputs)))} if len(outputs) > 1 else 0
    return Imported(graph, list(inputs), outputs, structure)


def _element_type(value: Any, path: Path) -> np.dtype:
    code = value.type.tensor_type.elem_type
    kind = onnx.helper.tensor_dtype_to_np_dtype(code) if code else None
    if kind is None or kind.name not in _TYPES:
        held = f"holds {onnx.TensorProto.DataType.Name(code)}" if code else "is not a tensor"
        raise OffloadError(f"{value.name!r} in {path} {held}. A bundle takes and returns tensors of plain numbers.")
    return kind


def _examples(declared: Sequence[Any], given: Sequence[np.ndarray], path: Path) -> list[np.ndarray]:
    """A free batch size becomes 1."""
    if given and len(given) != len(declared):
        names = ", ".join(value.name for value in declared)
        raise OffloadError(f"{path} has {len(declared)} inputs ({names}), but {len(given)} shapes were given.")
    if given:
        return list(given)
    if any(not isinstance(size, int) for value in declared for size in value.shape[1:]):
        raise OffloadError(f"The inputs of {path} have free sizes, {[v.shape for v in declared]}. Give --input-shape.")
    shapes = [tuple(size if isinstance(size, int) else 1 for size in value.shape) for value in declared]
    return [x.reshape(shape) for x, shape in zip(example_inputs([shape or (1,) for shape in shapes]), shapes)]


def _obstacle(grids: Mapping[str, Grid]) -> str:
    obstacles = [f"{name!r} {grid.obstacle}" for name, grid in grids.items() if grid.obstacle]
    return next(iter(obstacles), "" if grids else "only its weights are quantized")


def load_onnx(path: Path, given: Sequence[np.ndarray]) -> Model:
    try:
        proto = onnx_front.in_order(onnx.load(path, format="protobuf"))
        suppression = cut_suppression(proto, path)
        refuse_other_formats(proto, path)
        widened = onnx_front.widen_half_precision(proto)
        proto = at_size(proto, [x.shape for x in given], path)
        gives_floats = join_pairs(proto)
        in_float = dequantized(proto)
        quantized, as_quantized = proto, in_float and session(proto)
        proto, grids = in_float or (proto, {})
        original = session(onnx_front.with_exact_sigmoids(proto))
    except OffloadError:
        raise
    except Exception as error:
        raise OffloadError(f"{path} is not a usable ONNX model ({first_line(error)}).") from error
    declared = original.get_inputs()
    if not declared:
        raise OffloadError(f"{path} takes no input.")
    names = [value.name for value in declared]
    ports = [value for value in proto.graph.input if value.name in names] + list(proto.graph.output)
    kinds = {value.name: _element_type(value, path) for value in ports}
    examples = [x.astype(kinds[name]) for name, x in zip(names, _examples(declared, given, path))]
    ranges = {grid.source: grid for grid in grids.values()}
    examples = [within_range(x, ranges[name]) if name in ranges else x for name, x in zip(names, examples)]

    def runner(runtime: Any) -> Any:
        return lambda *x: runtime.run(None, dict(zip(names, x)))

    def importer(source: Any) -> Callable[[], Imported]:
        def import_graph() -> Imported:
            keeps = model.quantization and not model.quantization.obstacle
            fixes = {name: grid.fix for name, grid in grids.items()} if keeps else {}
            return _import(source, dict(zip(names, examples)), fixes)

        return import_graph

    def on_data(samples: Iterable[list[np.ndarray]]) -> Model:
        keeps = model.quantization and not model.quantization.obstacle
        asked = {name: grid for name, grid in grids.items() if not (keeps and grid.is_the_dpus_own)}
        clamped = saturating(quantized, asked, (dict(zip(names, sample)) for sample in samples))
        if not (found := clamped and dequantized(quantized, clamped)):
            return model
        run = runner(session(onnx_front.with_exact_sigmoids(found[0])))
        return replace(model, run=run, import_graph=importer(found[0]))

    off_centre = sum(grid.is_off_centre for grid in grids.values())
    model = Model(
        path.stem,
        examples,
        runner(original),
        importer(proto),
        quantization=Quantization(runner(as_quantized), _obstacle(grids), off_centre, on_data)
        if as_quantized
        else None,
        suppression=suppression,
        metadata={entry.key: entry.value for entry in proto.metadata_props},
        input_grid=input_grid(quantized, names[0]),
        warnings=[f"{path} is in half precision. It is read as float32, inputs and outputs too."] * widened
        + [f"{path} rounds its outputs to integers. The bundle gives the floats that they stand for."] * gives_floats,
    )
    return ultralytics_models.described(model, proto)
