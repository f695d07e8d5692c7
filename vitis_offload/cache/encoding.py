"""A stage's arguments or result as JSON and arrays, exactly, with no pickle.

Reading makes only plain values, and this package's own dataclasses, named tuples and enums.
"""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import json
import sys
from typing import Any

import numpy as np

from vitis_offload.graph.layer import LayerGraph
from vitis_offload.graph.store import flattened, restored

_PACKAGE = "vitis_offload."


class Encoder:
    """Each encoded value is a JSON scalar, or a list that starts with its kind."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []

    def _array(self, kind: str, array: np.ndarray) -> list[Any]:
        if array.dtype.hasobject:
            raise TypeError("An array of objects cannot be stored.")
        self.arrays.append(array)
        return [kind, len(self.arrays) - 1]

    def _own(self, value: Any) -> list[Any]:
        kind = type(value)
        if not kind.__module__.startswith(_PACKAGE):
            raise TypeError(f"A {kind.__name__} cannot be stored.")
        name = [kind.__module__, kind.__name__]
        if isinstance(value, enum.Enum):
            return ["enum", name, value.name]
        if isinstance(value, tuple):
            return ["named tuple", name, *map(self, value)]
        return [
            "dataclass",
            name,
            {field.name: self(getattr(value, field.name)) for field in dataclasses.fields(value)},
        ]

    def __call__(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if kind in (list, tuple):
            return [kind.__name__, *map(self, value)]
        if kind is dict:
            return ["dict", *map(self, value.items())]
        if kind is bytes:
            return self._array("bytes", np.frombuffer(value, np.uint8))
        if isinstance(value, (np.ndarray, np.generic)):
            return self._array("array" if kind is np.ndarray else "number", np.asarray(value))
        return ["graph", self(flattened(value))] if kind is LayerGraph else self._own(value)


def _own_class(name: list[str], base: type = object) -> Any:
    kind = getattr(sys.modules[name[0]], name[1])
    if not (kind.__module__.startswith(_PACKAGE) and issubclass(kind, base)):
        raise TypeError(f"{name} is not ours.")
    return kind


class Decoder:
    def __init__(self, arrays: list[np.ndarray]) -> None:
        self.arrays = arrays

    def _dataclass(self, name: list[str], fields: dict[str, Any]) -> Any:
        value = object.__new__(_own_class(name))
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, self(fields[field.name]))
        return value

    def __call__(self, encoded: Any) -> Any:
        if not isinstance(encoded, list):
            return encoded
        kind, *parts = encoded
        readers = {
            "list": lambda: list(map(self, parts)),
            "tuple": lambda: tuple(map(self, parts)),
            "dict": lambda: dict(map(self, parts)),
            "bytes": lambda: self.arrays[parts[0]].tobytes(),
            "array": lambda: self.arrays[parts[0]],
            "number": lambda: self.arrays[parts[0]][()],
            "graph": lambda: restored(self(parts[0])),
            "enum": lambda: _own_class(parts[0], enum.Enum)[parts[1]],
            "named tuple": lambda: tuple.__new__(_own_class(parts[0], tuple), map(self, parts[1:])),
            "dataclass": lambda: self._dataclass(*parts),
        }
        return readers[kind]()


def digest(value: Any) -> str:
    """Of everything in the value."""
    encoder = Encoder()
    total = hashlib.sha256(json.dumps(encoder(value)).encode())
    for array in encoder.arrays:
        total.update(f"{array.dtype.str}{array.shape}".encode())
        total.update(np.ascontiguousarray(array).data)
    return total.hexdigest()
