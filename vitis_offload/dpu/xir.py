"""An xmodel file as plain Python objects: operators, their tensors, and a tree of subgraphs."""

from __future__ import annotations

import graphlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from vitis_offload.dpu.schema import GraphMessage, boxed
from vitis_offload.errors import OffloadError

XINT, FLOAT = 2, 4
# XIR is strict about attribute types. These cannot be told from a Python value.
_KINDS = {"dpu_fingerprint": "uint64", "workload": "uint64", "reg_id_to_parameter_value": "map_bytes"}


class Attributes(dict[str, Any]):
    """Attribute values that remember the type they had in the file."""

    def __init__(self, **values: Any) -> None:
        super().__init__(values)
        self.kinds: dict[str, str] = {}


@dataclass
class Tensor:
    name: str
    shape: tuple[int, ...]
    data_type: int = XINT
    bits: int = 8
    attrs: Attributes = field(default_factory=Attributes)


@dataclass
class Op:
    name: str
    type: str
    args: dict[str, list[str]]
    attrs: Attributes
    tensor: Tensor

    @property
    def sources(self) -> list[str]:
        return [name for names in self.args.values() for name in names]


@dataclass
class Subgraph:
    name: str
    attrs: Attributes = field(default_factory=Attributes)
    ops: list[str] = field(default_factory=list)
    children: list[Subgraph] = field(default_factory=list)

    def all_ops(self) -> list[str]:
        return self.ops + [name for child in self.children for name in child.all_ops()]


@dataclass
class Graph:
    """`ops` is in an order in which each operator follows its inputs."""

    name: str
    ops: dict[str, Op] = field(default_factory=dict)
    root: Subgraph = field(default_factory=lambda: Subgraph("root"))
    attrs: Attributes = field(default_factory=Attributes)

    def dpu_subgraphs(self) -> list[Subgraph]:
        return [child for child in self.root.children if child.attrs.get("device") == "DPU"]

    def unused_name(self, name: str) -> str:
        while name in self.ops:
            name += "_"
        return name

    def add(self, op: Op) -> Op:
        if op.name in self.ops:
            raise OffloadError(f"Two operators are named {op.name!r}.")
        self.ops[op.name] = op
        return op


def _unpack(kind: str, value: Any) -> Any:
    container, _, inner = kind.partition("_")
    if container == "list":
        return [_unpack(inner, item) for item in value.value]
    if container == "map":
        return {entry.key: _unpack(inner, entry.value) for entry in value.value}
    return value.value if boxed(kind) else value


def _packed(kind: str, value: Any) -> Any:
    """The value as nested dicts, which a message's constructor takes."""
    container, _, inner = kind.partition("_")
    if container == "list":
        return {"value": [_packed(inner, item) for item in value]}
    if container == "map":
        return {"value": [{"key": key, "value": _packed(inner, item)} for key, item in value.items()]}
    return {"value": value} if boxed(kind) else value


def _kind_of(value: Any) -> str:
    if isinstance(value, dict):
        return "map_" + _kind_of(next(iter(value.values())))
    if isinstance(value, (list, tuple)):
        return "list_" + _kind_of(value[0] if value else 0)
    return {bool: "bool", int: "int32", float: "float", str: "string", bytes: "bytes"}[type(value)]


def _read_attributes(entries: Any) -> Attributes:
    attrs = Attributes()
    for entry in entries:
        kind = entry.value.WhichOneof("kind")
        if kind:
            attrs[entry.key], attrs.kinds[entry.key] = _unpack(kind, getattr(entry.value, kind)), kind
    return attrs


def _write_attributes(attrs: Attributes) -> list[dict[str, Any]]:
    kinds = {key: _KINDS.get(key) or attrs.kinds.get(key) or _kind_of(value) for key, value in attrs.items()}
    return [{"key": key, "value": {kind: _packed(kind, attrs[key])}} for key, kind in kinds.items()]


def _read_subgraph(message: Any) -> Subgraph:
    children = [_read_subgraph(child) for child in message.children]
    return Subgraph(message.name, _read_attributes(message.attrs), list(message.ops), children)


def _write_subgraph(subgraph: Subgraph) -> dict[str, Any]:
    children = [_write_subgraph(child) for child in subgraph.children]
    return {
        "name": subgraph.name,
        "ops": subgraph.ops,
        "attrs": _write_attributes(subgraph.attrs),
        "children": children,
    }


def in_order(ops: dict[str, Op]) -> dict[str, Op]:
    order = graphlib.TopologicalSorter({name: op.sources for name, op in ops.items()}).static_order()
    return {name: ops[name] for name in order}


def parse(data: bytes, source: str = "The xmodel") -> Graph:
    try:
        message = GraphMessage.FromString(data)
    except DecodeError:
        raise OffloadError(f"{source} is truncated, corrupt or not an xmodel. Copy it again.") from None
    if not message.ops or not message.HasField("root"):
        raise OffloadError(f"{source} is truncated or not an xmodel: it has no operators or no root subgraph.")
    graph = Graph(message.name, root=_read_subgraph(message.root), attrs=_read_attributes(message.attrs))
    for op in message.ops:
        out = op.tensor
        tensor = Tensor(out.name, tuple(out.shape), out.data_type, out.bits, _read_attributes(out.attrs))
        args = {argument.name: list(argument.ops) for argument in op.args if argument.ops}
        graph.add(Op(op.name, op.type, args, _read_attributes(op.attrs), tensor))
    for name in [*graph.root.all_ops(), *(name for op in graph.ops.values() for name in op.sources)]:
        if name not in graph.ops:
            raise OffloadError(f"{source} is corrupt: it refers to a missing operator {name[:80]!r}.")
    try:
        graph.ops = in_order(graph.ops)
    except graphlib.CycleError:
        raise OffloadError(f"{source} is corrupt: its operators form a cycle.") from None
    return graph


def read(path: str | os.PathLike[str]) -> Graph:
    if not Path(path).is_file():
        raise OffloadError(f"There is no xmodel file at {path}.")
    return parse(Path(path).read_bytes(), str(path))


def serialize(graph: Graph) -> bytes:
    message = GraphMessage(name=graph.name, root=_write_subgraph(graph.root), attrs=_write_attributes(graph.attrs))
    for op in graph.ops.values():
        out = op.tensor
        tensor = {"name": out.name, "shape": out.shape, "data_type": out.data_type, "bits": out.bits}
        message.ops.add(
            name=op.name,
            type=op.type,
            attrs=_write_attributes(op.attrs),
            args=[{"name": name, "ops": ops} for name, ops in op.args.items()],
            tensor={**tensor, "attrs": _write_attributes(out.attrs)},
        )
    return message.SerializeToString()
