"""PyTorch to Relax, through torch.export and TVM's importer, with that importer's known faults mended."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree
from tvm import relax
from tvm.relax.frontend.torch.exported_program_translator import ExportedProgramImporter

from vitis_offload.errors import OffloadError, first_line
from vitis_offload.frontend.model import Imported
from vitis_offload.frontend.relax_reader import read_relax
from vitis_offload.frontend.resizing import Coordinates
from vitis_offload.ops.pool import adaptive_windows


def _origin(node: Any) -> str:
    stack = node.meta.get("nn_module_stack") or {}
    return next(reversed(stack.values()))[0] if stack else ""


def _argument(node: Any, position: int, name: str, default: Any) -> Any:
    return node.args[position] if len(node.args) > position else node.kwargs.get(name, default)


def _as_relax(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_as_relax(item) for item in value]
    return relax.const(np.array(value.detach().numpy(), order="C")) if isinstance(value, torch.Tensor) else value


class _Importer(ExportedProgramImporter):
    """Whatever does not depend on the inputs is computed by PyTorch itself, which is quick and
    covers every operator.
    """

    def __init__(self) -> None:
        super().__init__()
        self.origins: dict[str, str] = {}
        self.coordinates: dict[str, Coordinates] = {}
        self.convert_map |= {
            "amax.default": lambda node: self._extreme(node, relax.op.max),
            "amin.default": lambda node: self._extreme(node, relax.op.min),
            "max.dim": lambda node: self._extreme_and_index(node, relax.op.max, relax.op.argmax),
            "min.dim": lambda node: self._extreme_and_index(node, relax.op.min, relax.op.argmin),
            "adaptive_max_pool2d.default": self._adaptive_max_pool,
            "avg_pool2d.default": self._average_pool,
            "upsample_nearest2d.vec": lambda node: self._resize(node, "nearest_neighbor"),
            "upsample_bilinear2d.vec": lambda node: self._resize(node, "linear"),
        }

    def _extreme(self, node: Any, reduce: Any) -> Any:
        axes, keep = _argument(node, 1, "dim", None), _argument(node, 2, "keepdim", False)
        return self.block_builder.emit(reduce(self.env[node.args[0]], None if axes == [] else axes, keep))

    def _extreme_and_index(self, node: Any, reduce: Any, index: Any) -> list[Any]:
        return [self._extreme(node, reduce), self._extreme(node, index)]

    def _adaptive_max_pool(self, node: Any) -> list[Any]:
        x, shape = self.env[node.args[0]], node.args[0].meta["val"].shape
        window = []
        for axis, count in zip((-2, -1), node.args[1]):
            starts, lengths = adaptive_windows(shape[axis], count)
            window.append(int(lengths.max()))
            if shape[axis] % count:  # lay the windows side by side; a short one repeats its last element
                taps = starts[:, None] + np.minimum(np.arange(window[-1]), lengths[:, None] - 1)
                x = self.block_builder.emit(relax.op.take(x, relax.const(taps.ravel()), len(shape) + axis))
        return [self.block_builder.emit(relax.op.nn.max_pool2d(x, window, window))]

    def _average_pool(self, node: Any) -> Any:
        x, size, divisor = self.env[node.args[0]], node.args[1], _argument(node, 6, "divisor_override", None)
        stride, padding = _argument(node, 2, "stride", None) or size, _argument(node, 3, "padding", 0)
        ceil, with_pad = _argument(node, 4, "ceil_mode", False), _argument(node, 5, "count_include_pad", True)
        mean = self._avg_pool2d_impl(x, size, stride, padding, ceil, with_pad or bool(divisor))
        area = size[0] * size[-1]
        return self.block_builder.emit(relax.op.multiply(mean, relax.const(area / divisor))) if divisor else mean

    def _resize(self, node: Any, method: str) -> Any:
        """Resizing a ramp shows where PyTorch takes each output from."""
        height, width = node.args[0].meta["val"].shape[2:]
        dtype = torch.float64 if method == "linear" else torch.float32
        ramps = torch.stack(torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")).to(dtype)
        resized = node.target(ramps[None], *node.args[1:], **node.kwargs)[0].double().numpy().round(9)
        mode = "align_corners" if method == "linear" and node.args[2] else "half_pixel"
        expression = relax.op.image.resize2d(
            self.env[node.args[0]], resized.shape[1:], method=method, coordinate_transformation_mode=mode
        )
        var = self.block_builder.emit(expression)
        self.coordinates[var.name] = resized[0, :, 0], resized[1, 0]
        return var

    def _convert(self, node: Any, known: dict[Any, Any]) -> None:
        name = node.target.__name__
        if name.startswith("_assert"):
            return
        if all(source in known for source in node.all_input_nodes):
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), known.__getitem__)
            known[node] = node.target(*args, **kwargs)
            return
        where = f"{name} in {_origin(node) or 'the model'}"
        if name not in self.convert_map:
            raise OffloadError(f"TVM cannot import PyTorch's {where}. Rewrite that step, or move it out of the model.")
        for source in node.all_input_nodes:
            if source not in self.env:
                self.env[source] = _as_relax(known[source])
        try:
            result = self.env[node] = self.convert_map[name](node)
        except Exception as error:
            raise OffloadError(f"TVM cannot import {where} ({first_line(error)}). Rewrite that step.") from error
        for var in result if isinstance(result, (list, tuple)) else [result]:
            if isinstance(var, relax.Var):
                self.origins.setdefault(var.name, _origin(node))

    def module(self, program: Any) -> Any:
        nodes = {node.name: node for node in program.graph.nodes}
        state, known = {**program.constants, **program.state_dict}, {}
        for spec in program.graph_signature.input_specs:
            node = nodes[spec.arg.name]
            if spec.kind == InputKind.USER_INPUT:
                fake = node.meta["val"]
                self.env[node] = relax.Var(
                    node.name, relax.TensorType(list(fake.shape), self._convert_data_type(fake.dtype))
                )
            else:
                known[node] = state[spec.target]
        builder = self.block_builder = relax.BlockBuilder()
        with builder.function("main", list(self.env.values())), torch.no_grad():
            for node in nodes.values():
                if node.op == "call_function":
                    self._convert(node, known)
            results = zip(program.graph_signature.output_specs, program.graph.output_node().args[0])
            returned = [
                node
                for spec, node in results
                if spec.kind == OutputKind.USER_OUTPUT and isinstance(node, torch.fx.Node)
            ]
            builder.emit_func_output([_as_relax(known[node]) if node in known else self.env[node] for node in returned])
        return builder.get()


def _described(value: Any, path: tuple[str, ...], names: list[str]) -> Any:
    if isinstance(value, torch.Tensor):
        names.append(".".join(path) if path and not path[0].isdecimal() else "_".join(("output", *path)))
        return len(names) - 1
    if dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
        value = vars(value)
    if isinstance(value, Mapping):
        return {"dict": [[str(key), _described(item, (*path, str(key)), names)] for key, item in value.items()]}
    if isinstance(value, (list, tuple)):
        keys = getattr(value, "_fields", range(len(value)))
        return {
            "list" if isinstance(value, list) else "tuple": [
                _described(v, (*path, str(k)), names) for k, v in zip(keys, value)
            ]
        }
    return None


def export(module: Any, examples: Sequence[np.ndarray]) -> Any:
    try:
        return torch.export.export(module, tuple(torch.from_numpy(example.copy()) for example in examples))
    except Exception as error:
        raise OffloadError(
            f"torch.export cannot trace the model ({first_line(error)}). Control flow and shapes must not depend on "
            "the data; move such steps, such as non-maximum suppression, out of the model."
        ) from error


def import_program(program: Any) -> Imported:
    try:  # without the decompositions, TVM's importer gets batch norm and in-place writes wrong
        program = program.run_decompositions()
    except Exception as error:
        advice = " It cannot take a module name that holds a double quote." if isinstance(error, SyntaxError) else ""
        raise OffloadError(f"PyTorch cannot lower the exported model ({first_line(error)}).{advice}") from error
    importer = _Importer()
    module = importer.module(program)
    specs = [spec for spec in program.graph_signature.output_specs if spec.kind == OutputKind.USER_OUTPUT]
    leaves = [torch.empty(0) if type(spec.arg).__name__ == "TensorArgument" else None for spec in specs]
    names: list[str] = []
    structure = _described(pytree.tree_unflatten(leaves, program.call_spec.out_spec), (), names)
    if not names:
        raise OffloadError("The model returns no tensor.")
    graph = read_relax(module, importer.origins, importer.coordinates)
    return Imported(graph, list(program.graph_signature.user_inputs), names, structure)


def run_module(module: Any, *inputs: np.ndarray) -> list[np.ndarray]:
    with torch.no_grad():
        result = module(*(torch.from_numpy(x.copy()) for x in inputs))
    return [leaf.detach().numpy() for leaf in pytree.tree_leaves(result) if isinstance(leaf, torch.Tensor)]
