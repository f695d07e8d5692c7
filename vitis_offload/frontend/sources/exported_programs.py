"""Opens a .pt2 file without running code from it.

torch.export.load would unpickle its inputs and constants, load its compiled libraries, evaluate its sizes and guards
as Python, import what its containers name, and paste its names into generated source. So that function is given a new
archive, of only those parts that are on the lists below.
"""

from __future__ import annotations

import ast
import io
import json
import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

import torch
import torch.utils._sympy.functions

from vitis_offload.errors import OffloadError, first_line
from vitis_offload.frontend.sources.unpickling import HoldsCode, refusal

_RAW = re.compile(r"archive_(format|version)|byteorder|(\.data/)?version|data/(weights/weight|constants/tensor)_\d+")
_DESCRIPTIONS = re.compile(r"models/model\.json|data/(\w+)/model_\1_config\.json|serialized_exported_program\.json")
_PICKLES = re.compile(r"data/(sample_inputs|weights|constants)/model\.pt|serialized_\w+\.pt")

_TENSOR_OPERATOR = re.compile(r"torch\.ops\.(aten|prims|torchvision|quantized_decomposed)\.(\w+)\.(\w+)")
_OTHER_OPERATOR = re.compile(
    r"_operator\.(getitem|add|sub|mul|floordiv|truediv|mod|pow|neg|pos|eq|ne|lt|le|gt|ge|and_|or_|lshift|rshift)"
    r"|math\.(floor|ceil|trunc)|torch\._?sym_(int|float|not|ite|max|min|sqrt|sum)"
    r"|torch\.ops\.higher_order\.(wrap_with_set_grad_enabled|wrap_with_autocast|cond)"
)
_CONTAINERS = (None, "builtins.tuple", "builtins.list", "builtins.dict", "collections.OrderedDict")
_SPELLED_SIZES = ("Symbol", "Float")  # any other function would evaluate a string
_SIZE_FUNCTIONS = (
    *("Integer", "Rational", "Add", "Mul", "Pow", "Max", "Min", "Abs", "floor", "ceiling", "And", "Or", "Not"),
    *("Eq", "Ne", "Equality", "Unequality", "LessThan", "GreaterThan", "StrictLessThan", "StrictGreaterThan"),
    *("Piecewise", "ExprCondPair", *_SPELLED_SIZES, *torch.utils._sympy.functions.__all__),
)
_SIZE_NAME = re.compile(r"[a-z]{1,2}\d+|true|false|oo")
_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.Compare)
# Nothing that ends a string, calls, or leads to Python's own attributes.
_TEXT = re.compile(r"(?!(.*\.)?__\w+__(\.|$))[\w .,:;/<>+*#@=-]*")
_QUOTED = ("nodes", "inputs", "arg", "as_string")  # an operator's argument, which PyTorch writes as a literal
_IDENTIFIERS = ("name", "as_name", "forward_arg_names")


def _require(allowed: object, what: str, text: object) -> None:
    if not allowed:
        raise HoldsCode(f"{what} {str(text)[:80]!r}")


def _is_operator(name: str) -> bool:
    if not (match := _TENSOR_OPERATOR.fullmatch(name)):
        return bool(_OTHER_OPERATOR.fullmatch(name))
    operator = getattr(getattr(getattr(torch.ops, match[1]), match[2], None), match[3], None)
    return isinstance(operator, torch._ops.OpOverload) and all(x.name != "filename" for x in operator._schema.arguments)


def _is_size(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        name, arguments = getattr(node.func, "id", ""), [*node.args, *(keyword.value for keyword in node.keywords)]
        if name in _SPELLED_SIZES and arguments and isinstance(arguments[0], ast.Constant):
            arguments = arguments[1:] if re.fullmatch(r"[\w.+-]+", str(arguments[0].value)) else arguments
        return name in _SIZE_FUNCTIONS and all(map(_is_size, arguments))
    if isinstance(node, _ARITHMETIC):
        return all(_is_size(part) for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr))
    if isinstance(node, ast.Name):
        return bool(_SIZE_NAME.fullmatch(node.id))
    return isinstance(node, ast.Constant) and isinstance(node.value, (int, float))


def _check_container(tree: Any) -> None:
    _require(tree["type"] in _CONTAINERS, "the container", tree["type"])
    keys = json.loads(tree["context"] or "null") or []
    _require(isinstance(keys, list) and all(isinstance(key, (str, int)) for key in keys), "the keys", keys)
    _described(keys)
    for child in tree["children_spec"]:
        _check_container(child)


def _check_text(text: str, key: str) -> None:
    if key in ("target", "as_operator"):
        _require(_is_operator(text), "the operator", text)
    elif key == "expr_str":
        _require(_is_size(ast.parse(text, mode="eval").body), "the size", text)
    elif key in ("in_spec", "out_spec"):
        _check_container(json.loads(text)[1])
    else:
        _require(_TEXT.fullmatch(text) and (key not in _IDENTIFIERS or re.fullmatch(r"\w*", text)), "the name", text)


def _described(value: Any, *keys: str) -> Any:
    """A part of a JSON file, less the guards on its inputs' sizes and the notes that we have no use for."""
    key = keys[-1] if keys else ""
    if key == "guards_code":
        return []
    if key == "metadata":
        return {name: text for name, text in value.items() if name == "nn_module_stack" and text.isprintable()}
    if isinstance(value, dict):
        for name in value:
            _check_text(name, "expr_str" if key == "range_constraints" else "")
        return {name: _described(part, *keys, name) for name, part in value.items()}
    if isinstance(value, list):
        return [_described(part, *keys) for part in value]
    if isinstance(value, str) and keys[-len(_QUOTED) :] != _QUOTED:
        _check_text(value, key)
    return value


def _check_pickled(value: Any) -> None:
    """Inputs that are strings, and the keys of any, are pasted into guards."""
    if isinstance(value, (dict, list, tuple)):
        for part in value.items() if isinstance(value, dict) else value:
            _check_pickled(part)
    elif isinstance(value, str):
        _check_text(value, "")
    else:
        _require(value is None or isinstance(value, (torch.Tensor, int, float)), "an object of", type(value))


def _repickled(data: bytes, name: str) -> bytes:
    if not data:
        return data
    try:
        value, clean = torch.load(io.BytesIO(data), "cpu", weights_only=True), io.BytesIO()
    except pickle.UnpicklingError:
        raise HoldsCode(f"the Python objects in {name}") from None
    _check_pickled(value)
    torch.save(value, clean)
    return clean.getvalue()


def _cleaned(path: Path) -> io.BytesIO:
    clean = io.BytesIO()
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(clean, "w") as copy:
        root = next((x.removesuffix("archive_format") for x in archive.namelist() if x.endswith("/archive_format")), "")
        names = dict.fromkeys(name.removeprefix(root) for name in archive.namelist() if name.startswith(root))
        parts = {x: _described(json.loads(archive.read(root + x))) for x in names if _DESCRIPTIONS.fullmatch(x)}
        pickles = set(filter(_PICKLES.fullmatch, names))
        for name, part in parts.items():
            copy.writestr(root + name, json.dumps(part))
            for entry in part.get("config", {}).values():
                payload = f"{name.rpartition('/')[0]}/{entry['path_name']}"
                _require(_RAW.fullmatch(payload), "the object", payload)
                pickles |= {payload} if entry["use_pickle"] else set()
        for name in names:
            if name in pickles or _RAW.fullmatch(name):
                data = archive.read(root + name)
                copy.writestr(root + name, _repickled(data, name) if name in pickles else data)
        libraries = [name for name in names if name.endswith(".so")]
        _require("models/model.json" in parts or not libraries, "the compiled libraries", libraries)
    clean.seek(0)
    return clean


def load_program(path: Path, trust_code: bool) -> Any:
    try:
        return torch.export.load(path if trust_code else _cleaned(path))
    except HoldsCode as found:
        raise refusal(path, found) from None
    except Exception as error:
        raise OffloadError(f"{path} is not a usable torch.export file ({first_line(error)}).") from error
