"""PyTorch to Relax, through torch.export. TVM's converters do the operators that ours leave to them."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree
from tvm import relax
from tvm.relax.frontend.torch.exported_program_translator import ExportedProgramImporter

from vitis_offload.errors import OffloadError, first_line
from vitis_offload.frontend.from_torch import (  # noqa: F401 (they register)
    torch_arithmetic,
    torch_complex,
    torch_indexing,
    torch_maps,
)
from vitis_offload.frontend.from_torch.torch_complex import Complex
from vitis_offload.frontend.from_torch.torch_node import CONVERTERS, OWN_OPERATORS, Call, type_name
from vitis_offload.frontend.from_torch.torch_plain import lower_if_plain
from vitis_offload.frontend.from_torch.torch_recurrent import WholeLayers, keep_layers_whole
from vitis_offload.frontend.lowering.expressions import Refused, cast, constant, dims, emit, main_module
from vitis_offload.frontend.lowering.relax_reader import read_relax
from vitis_offload.frontend.lowering.resizing import Coordinates
from vitis_offload.frontend.model import Imported
from vitis_offload.graph.layer import ancestors

# Operators that our converters do better than PyTorch's decompositions.
_KEPT_WHOLE = (*(f"{name}.vec" for name in torch_maps.RESIZES), "unfold.default", "col2im.default", "istft.default")
_NAMESPACES = ("aten", "torchvision", OWN_OPERATORS)
_AS_PAIRS = "A bundle takes and returns real numbers: use torch.view_as_complex and torch.view_as_real in the model."


def _origin(node: Any) -> str:
    stack = node.meta.get("nn_module_stack") or {}
    return next(reversed(stack.values()))[0] if stack else ""


def _as_relax(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_as_relax(item) for item in value]
    if isinstance(value, torch.Tensor) and value.is_complex():
        return Complex(_as_relax(value.real), _as_relax(value.resolve_conj().imag))
    return constant(value.detach().numpy()) if isinstance(value, torch.Tensor) else value


def _returned(program: Any) -> list[Any]:
    results = zip(program.graph_signature.output_specs, program.graph.output_node().args[0])
    return [node for spec, node in results if spec.kind == OutputKind.USER_OUTPUT and isinstance(node, torch.fx.Node)]


def _needed(program: Any) -> set[Any]:
    return set(ancestors(_returned(program), lambda node: node.all_input_nodes))


def used_state(program: Any) -> set[str]:
    """The names of the parameters and buffers that the outputs of a lowered program depend on."""
    names = {node.name for node in _needed(program)}
    return {spec.target for spec in program.graph_signature.input_specs if spec.target and spec.arg.name in names}


def _is_random(node: Any) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    names = (argument.name for argument in node.target._schema.arguments)
    return dict(zip(names, Call(node, {}).arguments())).get("training", True)


def _has_fixed_shape(value: Any) -> bool:
    tensors = [leaf for leaf in pytree.tree_leaves(value) if leaf is not None]
    return all(torch.is_tensor(leaf) and all(isinstance(size, int) for size in leaf.shape) for leaf in tensors)


class _Importer(ExportedProgramImporter):
    """Whatever does not depend on the inputs is computed by PyTorch, which is quick and covers every operator."""

    def __init__(self) -> None:
        super().__init__()
        self.known: dict[Any, Any] = {}
        self.origins: dict[str, str] = {}
        self.coordinates: dict[str, Coordinates] = {}

    def _by_tvm(self, call: Call) -> Any:
        node = call.node
        if node.target.__name__ not in self.convert_map:
            raise Refused("there is no converter for it. Rewrite that step, or move it out of the model")
        convert = self.convert_map[node.target.__name__]
        if torch.Tag.pointwise not in getattr(node.target, "tags", ()) or not call.result.is_floating_point():
            return convert(node)
        own = {source: self.env[source] for source in node.all_input_nodes}  # PyTorch promotes them; TVM does not
        self.env |= {source: cast(x, call.dtype) for source, x in own.items()}
        result = convert(node)
        self.env |= own
        return result

    def _result(self, node: Any) -> Any:
        call = Call(node, self.coordinates)
        if not _has_fixed_shape(node.meta.get("val")):
            raise Refused(
                "a size or a number in it depends on the data, and a bundle needs fixed shapes. "
                "Move that step (such as non-maximum suppression) out of the model"
            )
        self.env |= {source: _as_relax(self.known[source]) for source in node.all_input_nodes if source not in self.env}
        return self._with_complex(call) if torch_complex.touches_complex(node) else self._with_real(call)

    def _with_complex(self, call: Call) -> Any:
        node, converters = call.node, torch_complex.CONVERTERS
        if convert := converters.get(node.target.__name__) or converters.get(call.op):
            return convert(call, *torch.fx.node.map_arg(call.arguments(), self.env.__getitem__))
        fills = call.op in ("constant_pad_nd", "full_like") and call.arguments()[2 if "pad" in call.op else 1]
        if call.op not in torch_complex.PART_BY_PART or fills:
            raise Refused("there is no converter for it on complex values. Apply it to .real and .imag")
        own, parts = {source: self.env[source] for source in node.all_input_nodes}, []
        for index in range(2):
            self.env |= {source: torch_complex.part_of(x, index) for source, x in own.items()}
            parts.append(self._with_real(call))
        self.env |= own
        return list(map(Complex, *parts)) if isinstance(parts[0], list) else Complex(*parts)

    def _with_real(self, call: Call) -> Any:
        node = call.node
        convert = CONVERTERS.get(node.target.__name__) or CONVERTERS.get(call.op)
        if convert is None or getattr(node.target, "namespace", "") not in _NAMESPACES:
            result = self._by_tvm(call)
        else:
            result = convert(call, *torch.fx.node.map_arg(call.arguments(), self.env.__getitem__))
        if isinstance(result, (list, tuple)):
            return [emit(item) for item in result]
        if not torch.is_tensor(node.meta["val"]):
            return emit(result)
        result = cast(emit(result), call.dtype)
        if dims(result) != call.shape:
            raise Refused(f"TVM gives it the shape {dims(result)}, not {call.shape}. Rewrite that step")
        return result

    def _convert(self, node: Any) -> None:
        if _is_random(node):
            raise Refused(
                "it draws random numbers, and a bundle cannot. Pass them in as an input, or skip that step in eval mode"
            )
        if all(source in self.known for source in node.all_input_nodes):
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), self.known.__getitem__)
            value = node.target(*args, **kwargs)
            self.known[node] = value.zero_() if node.target.__name__.startswith("empty") else value
            return
        result = self.env[node] = self._result(node)
        for value in result if isinstance(result, list) else [result]:
            for var in value.parts if isinstance(value, Complex) else [value]:
                if isinstance(var, relax.Var):
                    self.origins.setdefault(var.name, _origin(node))

    def _convert_or_refuse(self, node: Any) -> None:
        try:
            self._convert(node)
        except Exception as error:
            why = error if isinstance(error, Refused) else f"TVM fails on it ({first_line(error)}). Rewrite that step"
            source = node.args[0] if node.target is operator.getitem else node
            where = f"{source.target.__name__} in {_origin(node) or 'the model'}"
            raise OffloadError(f"PyTorch's {where} cannot be imported: {why}.") from error

    def module(self, program: Any) -> Any:
        nodes = {node.name: node for node in program.graph.nodes}
        state, needed = {**program.constants, **program.state_dict}, _needed(program)
        if any(node.meta["val"].is_complex() for node in _returned(program) if torch.is_tensor(node.meta.get("val"))):
            raise OffloadError(f"The model returns a complex tensor. {_AS_PAIRS}")
        for spec in program.graph_signature.input_specs:
            node = nodes[spec.arg.name]
            if spec.kind == InputKind.USER_INPUT:
                fake = node.meta["val"]
                if fake.is_complex():
                    raise OffloadError(f"The model's input {node.name} is complex. {_AS_PAIRS}")
                self.env[node] = relax.Var(node.name, relax.TensorType(list(fake.shape), type_name(fake.dtype)))
            else:
                self.known[node] = state[spec.target]

        def outputs() -> list[Any]:
            self.block_builder = relax.BlockBuilder.current()
            for node in nodes.values():
                if node.op == "call_function" and node in needed:
                    self._convert_or_refuse(node)
            return [
                _as_relax(self.known[node]) if node in self.known else self.env[node] for node in _returned(program)
            ]

        with torch.no_grad():
            return main_module(list(self.env.values()), outputs)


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
    is_recurrent = any(isinstance(part, torch.nn.RNNBase) for part in module.modules())
    try:
        # When it fails, it prints the whole graph so far.
        with contextlib.redirect_stderr(io.StringIO()), WholeLayers() if is_recurrent else contextlib.nullcontext():
            return torch.export.export(module, tuple(torch.from_numpy(example.copy()) for example in examples))
    except OffloadError:
        raise
    except Exception as error:
        raise OffloadError(
            f"torch.export cannot trace the model ({first_line(error)}). Control flow and shapes must not depend on "
            "the data; move such steps, such as non-maximum suppression, out of the model."
        ) from error


def lowered(program: Any) -> Any:
    """Without the decompositions, TVM's importer gets batch norm and in-place writes wrong."""
    if lower_if_plain(program):
        return program
    keep_layers_whole(program)
    table = torch.export.default_decompositions()
    for name in _KEPT_WHOLE:
        table.pop(functools.reduce(getattr, name.split("."), torch.ops.aten), None)
    try:
        return program.run_decompositions(table)
    except Exception as error:
        advice = " It cannot take a module name that holds a double quote." if isinstance(error, SyntaxError) else ""
        raise OffloadError(f"PyTorch cannot lower the exported model ({first_line(error)}).{advice}") from error


def import_program(program: Any) -> Imported:
    program, importer = lowered(program), _Importer()
    if changing := used_state(program) & set(program.graph_signature.buffers_to_mutate.values()):
        raise OffloadError(
            f"The model changes its buffer {min(changing)} on each call, and a bundle keeps nothing between calls. "
            "Make it an input and an output; or, for a batch norm, export the model after calling eval()."
        )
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
