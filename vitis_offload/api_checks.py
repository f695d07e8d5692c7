"""Keeps Python's own exceptions from leaving the public functions for a caller's mistake."""

from __future__ import annotations

import contextlib
import numbers
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from vitis_offload.errors import OffloadError


def _is_path(value: Any) -> bool:
    return isinstance(value, (str, os.PathLike)) and isinstance(text := os.fspath(value), str) and "\0" not in text


def _is_words(value: Any) -> bool:
    return isinstance(value, Collection) and all(isinstance(word, str) for word in value)


def _is_example(value: Any) -> bool:
    """Shapes must be whole numbers. What is neither a shape nor a tensor gets its message from the loader."""
    shapes = [x for x in value if isinstance(x, (list, tuple))] if isinstance(value, (list, tuple)) else []
    return all(isinstance(size, numbers.Integral) for shape in shapes for size in shape)


_PATH = ("a path", lambda value: value is None or _is_path(value))
_WORDS = ("a list of strings", _is_words)
_KINDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "bundle": ("a path", _is_path),
    "model": ("a torch.nn.Module, a name or a path", lambda value: not isinstance(value, str) or _is_path(value)),
    "example_inputs": ("tensors, arrays or shapes", _is_example),
    "calib": ("a path, or tensors", lambda value: not isinstance(value, str) or _is_path(value)),
    "target": ("a name, a fingerprint or a path", lambda value: _is_path(value) or isinstance(value, numbers.Integral)),
    "output": _PATH,
    "weights": _PATH,
    "labels": _PATH,
    "allow": _WORDS,
    "keep_on_cpu": _WORDS,
    "trust_code": ("True or False", lambda value: isinstance(value, bool)),
    "transform_input": ("True or False", lambda value: value is None or isinstance(value, bool)),
    "accept_loss": ("True or False", lambda value: isinstance(value, bool)),
    "extra_time": ("a number", lambda x: x is None or (isinstance(x, numbers.Real) and not isinstance(x, bool))),
    "compiler_command": ("a string", lambda value: value is None or isinstance(value, str)),
    "preprocessing": ("a name or a dictionary", lambda value: value is None or isinstance(value, (str, Mapping))),
}


@contextlib.contextmanager
def checked(arguments: Mapping[str, Any]) -> Iterator[None]:
    """Checks the arguments' types, by their names. Inside it, a path that the system refuses is an OffloadError."""
    for name, (kind, fits) in _KINDS.items():
        if name in arguments and not fits(arguments[name]):
            raise OffloadError(f"`{name}` must be {kind}, not {arguments[name]!r:.80}.")
    try:
        yield
    except OSError as error:
        raise OffloadError(str(error)) from error
