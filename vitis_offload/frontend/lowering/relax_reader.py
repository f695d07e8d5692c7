"""Reads a Relax function into a source graph, folding what is plainly constant."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import relax

from vitis_offload.errors import OffloadError
from vitis_offload.frontend.lowering import loops, resizing
from vitis_offload.frontend.lowering.indices import bound_indices
from vitis_offload.graph.source import Node, SourceGraph
from vitis_offload.rewrite.spectra import simplify_spectra

Move = Callable[[np.ndarray], np.ndarray]
_RESHAPES = ("reshape", "squeeze", "expand_dims", "flatten")
_FOLDED = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "sqrt": np.sqrt, "negative": np.negative}


def _plain(value: Any) -> Any:
    """An attribute or a non-tensor argument as a Python value."""
    if isinstance(value, (relax.Tuple, relax.ShapeExpr)):
        return tuple(map(_plain, value.fields if isinstance(value, relax.Tuple) else value.values))
    if isinstance(value, (tvm_ffi.Array, list, tuple)):
        return tuple(map(_plain, value))
    return str(value) if isinstance(value, str) else getattr(value, "value", value)


def _slicing(axes: Any, begins: Any, ends: Any, steps: Any = None) -> Move:
    cuts = {axis: slice(*cut) for axis, *cut in zip(axes, begins, ends, steps or [1] * len(axes))}
    return lambda x: x[tuple(cuts.get(axis, cuts.get(axis - x.ndim, slice(None))) for axis in range(x.ndim))]


def _move(node: Node, extras: list[Any]) -> Move | None:
    attrs, shape = node.attrs, node.shape
    if node.op in _RESHAPES or (node.op == "astype" and node.dtype == node.args[0].dtype):
        return lambda x: x.reshape(shape)
    if node.op == "take" and node.args[1].value is not None:
        indices = node.args[1].value
        return lambda x: np.take(x, indices, attrs["axis"])
    moves: dict[str, Move] = {
        "permute_dims": lambda x: x.transpose(attrs["axes"]),
        "broadcast_to": lambda x: np.broadcast_to(x, shape),
        "flip": lambda x: np.flip(x, attrs["axis"]),
        "tile": lambda x: np.tile(x, attrs["repeats"]),
        "repeat": lambda x: np.repeat(x, attrs["repeats"], attrs["axis"]),
    }
    return _slicing(*extras) if node.op == "strided_slice" else moves.get(node.op)


def _split_part(split: Node, index: int, item: Node) -> Node:
    axis = split.attrs["axis"]
    start = sum(shape[axis] for shape in split.attrs["parts"][:index])
    cut = ([axis % len(item.shape)], [start], [start + item.shape[axis]])
    item.op, item.args, item.move = "strided_slice", split.args, _slicing(*cut)
    item.build = lambda x: relax.op.strided_slice(x, *cut)
    return item


def _batch_norm(norm: Node, item: Node) -> Node:
    x, *statistics = norm.args
    if norm.attrs["training"] or any(arg.value is None for arg in statistics):
        return item
    gamma, beta, mean, variance = (np.asarray(arg.value, np.float64) for arg in statistics)
    factor = (gamma if norm.attrs["scale"] else 1) / np.sqrt(variance + norm.attrs["epsilon"])
    scale, shift = factor.astype(np.float32), ((beta if norm.attrs["center"] else 0) - mean * factor).astype(np.float32)
    axis = norm.attrs["axis"] % len(x.shape)
    along = (-1, *(1,) * (len(x.shape) - axis - 1))
    item.op, item.args, item.attrs = "batch_norm", [x], {"axis": axis, "scale": scale, "shift": shift}
    item.build = lambda x: relax.op.add(
        relax.op.multiply(x, relax.const(scale.reshape(along))), relax.const(shift.reshape(along))
    )
    return item


class _Reader:
    def __init__(self, module: tvm.IRModule, coordinates: Mapping[str, resizing.Coordinates]) -> None:
        self.module, self.coordinates = module, coordinates
        self.values: dict[Any, Any] = {}  # a Node, or a list of them for a tuple

    def typed(self, op: str, args: list[Node], ty: Any, origin: str) -> Node:
        if isinstance(ty, relax.TupleType):
            return Node(op, args, (), "tuple", origin=origin)
        try:
            return Node(op, args, tuple(int(size) for size in ty.shape.values), str(ty.dtype), origin=origin)
        except (AttributeError, TypeError):
            raise OffloadError(
                f"The size of {op} in {origin or 'the model'} depends on the data, and a bundle needs fixed shapes. "
                "Move that step (such as non-maximum suppression) out of the model."
            ) from None

    def value(self, expr: Any) -> Any:
        if isinstance(expr, relax.Tuple):
            return [self.value(field) for field in expr.fields]
        return self.values[expr] if isinstance(expr, relax.Var) else Node.constant(np.from_dlpack(expr.value))

    def call(self, call: Any, var: Any, origin: str) -> Node:
        args: list[Node] = []
        extras = []

        def template(expr: Any) -> Callable[[tuple], Any]:
            """How to make this argument again from new expressions for `args`."""
            if isinstance(expr.ty, relax.TensorType):
                args.append(self.value(expr))
                position = len(args) - 1
                return lambda new: new[position]
            if isinstance(expr, relax.Tuple) and any(isinstance(field.ty, relax.TensorType) for field in expr.fields):
                fields = [template(field) for field in expr.fields]
                return lambda new: relax.Tuple([field(new) for field in fields])
            if isinstance(expr, relax.GlobalVar):  # a function that the importer wrote in TIR
                function = self.module[expr]
                return lambda _: relax.BlockBuilder.current().add_func(function, expr.name_hint)
            if isinstance(expr, relax.Var):
                return template(self.values[expr, "expression"])
            extras.append(_plain(expr))
            return lambda _: expr

        parts = [template(arg) for arg in call.args]
        op, attrs, ty_args = call.op, call.attrs, call.ty_args
        node = self.typed(op.name.removeprefix("relax."), args, var.ty, origin)
        node.build = lambda *new: relax.Call(op, [part(new) for part in parts], attrs, ty_args)
        names = [] if attrs is None else [name for name in dir(attrs) if not name.startswith("_")]
        node.attrs = {name: _plain(getattr(attrs, name)) for name in names if not callable(getattr(attrs, name))}
        if node.op == "clip":
            node.attrs["min"], node.attrs["max"] = extras
        elif node.op == "split":
            node.attrs["parts"] = [_plain(field.shape) for field in var.ty.fields]
        elif node.op == "image.resize2d":
            return resizing.as_resize(node, self.coordinates[var.name])
        elif node.op == "call_tir":
            node.op = call.args[0].name_hint.rstrip("0123456789")
            node.attrs = loops.attributes(self.module[call.args[0]])
            return node
        bound_indices(node)
        node.move = _move(node, extras)
        if args and all(arg.value is not None for arg in args) and (node.move or node.op in _FOLDED):
            values: list[Any] = [arg.value for arg in args]
            return Node.constant(np.asarray(node.move(values[0]) if node.move else _FOLDED[node.op](*values)))
        return node

    def item(self, expr: Any, var: Any, origin: str) -> Any:
        whole, index = self.value(expr.tuple_value), expr.index
        if isinstance(whole, list):
            return whole[index]
        item = self.typed("item", [whole], var.ty, whole.origin)
        item.build = lambda x: relax.TupleGetItem(x, index)
        if whole.op == "split":
            return _split_part(whole, index, item)
        return _batch_norm(whole, item) if whole.op == "nn.batch_norm" and index == 0 else item

    def bind(self, binding: Any, origin: str) -> None:
        var, expr = binding.var, binding.value
        self.values[var, "expression"] = expr
        if isinstance(expr, relax.Call):
            self.values[var] = self.call(expr, var, origin)
        elif isinstance(expr, relax.TupleGetItem):
            self.values[var] = self.item(expr, var, origin)
        elif isinstance(expr, relax.If):
            raise OffloadError(f"{origin or 'The model'} branches on its data. A bundle needs one fixed graph.")
        elif not isinstance(expr, relax.ShapeExpr):
            self.values[var] = self.value(expr)


def read_relax(
    module: tvm.IRModule, origins: Mapping[str, str], coordinates: Mapping[str, resizing.Coordinates]
) -> SourceGraph:
    """`origins` has the module path of the last variable that each of the model's operators became, by its name."""
    function, reader = module["main"], _Reader(module, coordinates)
    inputs = [reader.values.setdefault(param, reader.typed("input", [], param.ty, "")) for param in function.params]
    bindings = [binding for block in function.body.blocks for binding in block.bindings]
    paths = [""]
    for binding in reversed(bindings):
        paths.append(origins.get(binding.var.name, paths[-1]))
    for binding, origin in zip(bindings, reversed(paths)):
        reader.bind(binding, origin)
    outputs = reader.value(function.body.body)
    return simplify_spectra(SourceGraph(inputs, outputs if isinstance(outputs, list) else [outputs]))
