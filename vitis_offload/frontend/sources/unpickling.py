"""Reads the tensors out of a PyTorch checkpoint, and runs nothing that it names.

Training scripts save paths, arrays and their own settings objects beside the weights. Each of those becomes an inert
stand-in, so its class is never imported, let alone called.
"""

from __future__ import annotations

import pickle
import tarfile
import warnings
import zipfile
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from vitis_offload.errors import OffloadError

_DATA_PACKAGES = ("numpy", "torch", "copyreg", "copy_reg", "_codecs", "datetime", "collections", "random")
_DATA_BUILTINS = (
    "set",
    "frozenset",
    "list",
    "dict",
    "tuple",
    "range",
    "xrange",
    "slice",
    "complex",
    "bytes",
    "bytearray",
)


class HoldsCode(Exception):
    """The file is a program, or asks for a function to be called."""


def refusal(path: Path, found: HoldsCode) -> OffloadError:
    return OffloadError(
        f"{path} holds {found}, so loading it could run any code. If you trust whoever made it, pass --trust-code."
    )


class StandIn(dict):
    """Takes whatever a pickle gives an object. It keeps only items, as weights may sit in a subclass of dict."""

    dump_patches = False  # PyTorch asks this of a module class in its old format

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__()

    def _ignore(self, *_: Any) -> None:
        pass

    __setstate__ = append = extend = add = _ignore
    __hash__ = object.__hash__  # type: ignore[assignment]


def _refuse(name: str) -> None:
    raise HoldsCode(f"a call of {name[:80]!r}")


class Inert(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """Functions are handed out inside fresh lambdas, so that the file cannot alter the real ones."""
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda storage, *layout: torch._utils._rebuild_tensor(storage, *layout[:3])
        if module == "torch._utils" and name.startswith("_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if (module, name) == ("torch._tensor", "_rebuild_from_type_v2"):
            return lambda rebuild, _, arguments, __: rebuild(*arguments)
        is_class = name.rpartition(".")[2].lstrip("_")[:1].isupper() and module != "subprocess"
        is_builtin = module in ("builtins", "__builtin__") and name in _DATA_BUILTINS
        if is_class or is_builtin or module.partition(".")[0] in _DATA_PACKAGES:
            return StandIn
        return lambda *_: _refuse(f"{module}.{name}")  # naming a function, as a setting may, is harmless


def load_tensors(path: Path, unpickler: type[Inert] = Inert) -> Any:
    """TorchScript and PyTorch's first tar format would be loaded by other means than our unpickler."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("constants.pkl") for name in archive.namelist()):
                raise HoldsCode("TorchScript")
    elif tarfile.is_tarfile(path):
        raise HoldsCode("a tar archive of pickles")
    inert = SimpleNamespace(
        __name__=__name__, Unpickler=unpickler, load=lambda file, **options: unpickler(file, **options).load()
    )
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the source code of those classes
        return torch.load(file, "cpu", inert, weights_only=False, encoding="latin1")
