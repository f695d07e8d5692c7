"""The C API's source, which each bundle carries, with the headers of TVM that it needs."""

from __future__ import annotations

import importlib.util
import re
import shutil
from pathlib import Path

import vitis_offload
from vitis_offload.bundle.contents import C_FOLDER

_INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]((?:tvm|dlpack)/[\w/.]+)', re.M)


def _headers_needed(sources: list[Path], include: Path) -> set[str]:
    needed: set[str] = set()
    while sources:
        found = set(_INCLUDE.findall(sources.pop().read_text(encoding="utf-8"))) - needed
        needed |= found
        sources += [include / name for name in found]
    return needed


def add_c_sources(folder: Path) -> None:
    """The installed headers are of the version that the bundle's runtime is pinned to."""
    ours, spec = Path(vitis_offload.__file__).parent / C_FOLDER, importlib.util.find_spec("tvm_ffi")
    assert spec and spec.origin
    include = Path(spec.origin).parent / "include"
    shutil.copytree(ours, folder / C_FOLDER, copy_function=shutil.copyfile, dirs_exist_ok=True)
    for name in _headers_needed(list(ours.glob("src/**/*pp")), include):
        copy = folder / C_FOLDER / "third_party" / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(include / name, copy)
