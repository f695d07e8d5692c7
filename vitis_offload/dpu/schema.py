"""The protobuf schema of an xmodel, from the field numbers in AMD's open XIR (Apache-2.0).

Maps are declared as what they are on the wire, repeated key-value entries, so that writing keeps their order.
"""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_SCALARS = ("bool", "int32", "uint32", "int64", "uint64", "float", "double", "string", "bytes")
_MAPPED = ("int32", "uint32", "int64", "uint64", "string", "bytes")
# The alternatives of an attribute, in the order of their field numbers from 4.
ATTRIBUTE_KINDS = (
    *_SCALARS,
    *(f"list_{kind}" for kind in _SCALARS),
    *(f"map_{kind}" for kind in _MAPPED),
    *(f"map_list_{kind}" for kind in _MAPPED[:-1]),
)


def boxed(kind: str) -> bool:
    """Whether a value of this kind sits in a message of its own, as its field `value`."""
    return kind not in _SCALARS[:-1]


def _messages() -> dict[str, list[tuple[str, int, str]]]:
    """message: [(field, number, type)], where a leading * means repeated."""
    messages = {
        "Graph": [("name", 1, "string"), ("ops", 5, "*Op"), ("root", 10, "Subgraph"), ("attrs", 11, "*Entry")],
        "Op": [
            ("name", 1, "string"),
            ("type", 2, "string"),
            ("attrs", 3, "*Entry"),
            ("args", 4, "*Argument"),
            ("tensor", 5, "Tensor"),
        ],
        "Argument": [("name", 1, "string"), ("ops", 2, "*string")],
        "Tensor": [
            ("name", 1, "string"),
            ("shape", 2, "*uint32"),
            ("data_type", 5, "int32"),
            ("bits", 6, "int32"),
            ("attrs", 10, "*Entry"),
        ],
        "Subgraph": [
            ("name", 1, "string"),
            ("ops", 3, "*string"),
            ("attrs", 5, "*Entry"),
            ("children", 10, "*Subgraph"),
        ],
        "Entry": [("key", 1, "string"), ("value", 2, "Attribute")],
    }

    def type_of(kind: str) -> str:
        return f"Box_{kind}" if boxed(kind) else kind

    messages["Attribute"] = [(kind, number, type_of(kind)) for number, kind in enumerate(ATTRIBUTE_KINDS, 4)]
    for kind in filter(boxed, ATTRIBUTE_KINDS):
        container, _, inner = kind.partition("_")
        if container == "map":
            messages[f"Entry_{inner}"] = [("key", 1, "string"), ("value", 2, type_of(inner))]
        content = {"bytes": "bytes", "list": f"*{type_of(inner)}", "map": f"*Entry_{inner}"}[container]
        messages[f"Box_{kind}"] = [("value", 1, content)]
    return messages


def _graph_class() -> Any:
    field_proto = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="xmodel.proto", package="xmodel", syntax="proto3")
    for name, fields in _messages().items():
        message = file.message_type.add(name=name)
        if name == "Attribute":
            message.oneof_decl.add(name="kind")
        for field_name, number, spec in fields:
            kind = spec.lstrip("*")
            field = message.field.add(name=field_name, number=number)
            field.label = field_proto.LABEL_REPEATED if spec[0] == "*" else field_proto.LABEL_OPTIONAL
            if kind in _SCALARS:
                field.type = getattr(field_proto, f"TYPE_{kind.upper()}")
            else:
                field.type, field.type_name = field_proto.TYPE_MESSAGE, f".xmodel.{kind}"
            if name == "Attribute":
                field.oneof_index = 0
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("xmodel.Graph"))


GraphMessage = _graph_class()
