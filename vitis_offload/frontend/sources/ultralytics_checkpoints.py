"""Turns an Ultralytics checkpoint, which is a pickled network, into the ONNX file that `yolo export` would write."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from vitis_offload.errors import OffloadError, first_line
from vitis_offload.frontend.sources.unpickling import HoldsCode, Inert, StandIn, load_tensors, refusal

PREFIX = "ultralytics:"
_OPSET = 17
_LAYER_PACKAGES = re.compile(r"(torch|ultralytics)\.nn\.modules(\.\w+)?|ultralytics\.nn\.tasks")
_RENAMED = {
    ("ultralytics.nn.modules.block", "Silence"): ("torch.nn.modules.linear", "Identity"),
    ("ultralytics.nn.tasks", "YOLOv10DetectionModel"): ("ultralytics.nn.tasks", "DetectionModel"),
}
_FOR_TRAINING = ("args", "criterion", "transforms")
_PLAIN = (type(None), int, float, str, torch.Tensor, torch.dtype, torch.device)


def _fused_forward(layer: Any, name: str) -> Any:
    if not isinstance(layer, nn.Module) or name != "forward_fuse":
        return StandIn()
    return type(layer).forward_fuse.__get__(layer)


class _Layers(Inert):
    """Makes PyTorch's and Ultralytics' layers, but never calls a constructor: some evaluate their arguments."""

    def find_class(self, module: str, name: str) -> Any:
        module, name = _RENAMED.get((module, name), (module, name))
        if _LAYER_PACKAGES.fullmatch(module):
            kind = getattr(importlib.import_module(module), name, None)
            if isinstance(kind, type) and issubclass(kind, nn.Module) and _LAYER_PACKAGES.fullmatch(kind.__module__):
                return type(name, (), {"__new__": lambda *_, **__: object.__new__(kind)})
        if module == "torch._utils" and name.startswith("_rebuild_parameter"):
            return lambda tensor, *_: nn.Parameter(tensor, requires_grad=False)
        if module in ("builtins", "__builtin__") and name in ("set", "getattr"):
            return (lambda *items: set(*items)) if name == "set" else (lambda *where: _fused_forward(*where))
        return (
            (lambda sizes: torch.Size(sizes))
            if (module, name) == ("torch", "Size")
            else super().find_class(module, name)
        )


def _check(value: Any, where: str) -> None:
    if isinstance(value, nn.Module):
        for name in _FOR_TRAINING:
            vars(value).pop(name, None)
        for name, part in vars(value).items():
            if name != "forward" or getattr(part, "__self__", None) is not value:
                _check(part, where if name == "_modules" else f"{where}.{name}")
    elif isinstance(value, (Mapping, list, tuple, set)) and not isinstance(value, StandIn):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            _check(key, where)
            _check(part, f"{where}.{key}")
    elif not isinstance(value, _PLAIN):
        raise HoldsCode(f"a class or function of its own, at {where}")


def _without_code(path: Path) -> dict[str, Any]:
    """The checkpoint's network, and the size that it was trained at."""
    content = load_tensors(path, _Layers)
    entries = [content.get(key) for key in ("ema", "model")] if isinstance(content, Mapping) else []
    network = next((entry for entry in entries if entry is not None), None)
    if not isinstance(network, (nn.Module, StandIn)):
        raise OffloadError(f"{path} holds no network, so it is not a checkpoint that Ultralytics saved.")
    _check(network, "model")
    size = (content.get("train_args") or {}).get("imgsz")
    is_size = all(isinstance(side, int) for side in (size if isinstance(size, (list, tuple)) else [size]))
    return {"model": network, "train_args": {"imgsz": size} if is_size else {}}


@contextlib.contextmanager
def exported(name: str, shape: tuple[int, ...] | None, trust_code: bool) -> Iterator[Path]:
    """By the package's own exporter, which knows how to simplify each of its heads."""
    path = Path(name.removeprefix(PREFIX))
    if not path.is_file():
        raise OffloadError(f"There is no file {path}.")
    if shape and (len(shape) != 4 or shape[2] % 32 or shape[3] % 32):
        raise OffloadError("An Ultralytics model takes a shape such as 1x3x384x640, with sizes in multiples of 32.")
    # Otherwise it reports its use over the network, and installs packages that it thinks are missing.
    os.environ.setdefault("YOLO_OFFLINE", "true")
    os.environ.setdefault("YOLO_AUTOINSTALL", "false")
    try:
        import ultralytics
    except ImportError:
        raise OffloadError(f"{PREFIX} models need the ultralytics extra. Run: pip install ultralytics") from None
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path.name).with_suffix(".pt")  # it writes beside this, where the user may have an export
        try:
            if trust_code:
                shutil.copy(path, copy)
            else:
                torch.save(_without_code(path), copy)
            options = {"imgsz": list(shape[2:]), "batch": shape[0]} if shape else {}
            model = ultralytics.YOLO(copy)
            file = model.export(format="onnx", opset=_OPSET, simplify=False, device="cpu", verbose=False, **options)
        except HoldsCode as found:
            raise refusal(path, found) from None
        except OffloadError:
            raise
        except Exception as error:
            raise OffloadError(f"Ultralytics cannot load and export {path} ({first_line(error)}).") from error
        yield Path(file)
