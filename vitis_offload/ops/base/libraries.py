"""PyTorch and Relax, imported at their first use. That takes seconds, and the integer reference needs neither."""

from __future__ import annotations

import importlib
from typing import Any


class _Deferred:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self._module), name)


torch, functional, relax = _Deferred("torch"), _Deferred("torch.nn.functional"), _Deferred("tvm.relax")
