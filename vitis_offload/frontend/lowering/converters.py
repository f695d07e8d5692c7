"""A table from the names of a framework's operators to the functions that import them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Converter = Callable[..., Any]  # returns the output, or a list of them


class Converters(dict[str, Converter]):
    def register(self, *ops: str) -> Callable[[Converter], Converter]:
        def add(converter: Converter) -> Converter:
            self.update(dict.fromkeys(ops, converter))
            return converter

        return add
