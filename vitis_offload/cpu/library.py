"""From a Relax module to a shared library. The linker comes from a wheel, so no toolchain is needed."""

from __future__ import annotations

import contextlib
import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, s_tir, te, tirx
from tvm.relax.backend.cpu_generic import pipeline

from vitis_offload.cpu.schedules import LEGALIZERS, SCHEDULED
from vitis_offload.errors import OffloadError, first_line
from vitis_offload.runtime.machine import has_avx2
from vitis_offload.vision_core import linking

BOARD = {"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mcpu": "cortex-a53", "mattr": ["+neon"]}


def host() -> dict[str, Any]:
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        raise OffloadError("Building needs Linux on x86-64 or aarch64. On Windows, use WSL.")
    if platform.machine() == "aarch64":
        return BOARD
    return {"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "haswell" if has_avx2() else "x86-64"}


def _inlined(function: Any) -> Any:
    """Fusion joins loops into one function but keeps their buffers. Inlining makes them one pass over the data."""
    plan = s_tir.Schedule(function)
    try:
        blocks = plan.get_child_blocks(plan.get_sblock("root"))
    except s_tir.ScheduleError:
        return function
    for block in blocks:
        consumers = [plan.get(consumer) for consumer in plan.get_consumers(block)]
        size = len(plan.get(block).iter_vars)
        # Into a sum or a broadcast, inlining would repeat the work.
        if len(consumers) <= 2 and all(len(c.iter_vars) <= size and c.init is None for c in consumers):
            with contextlib.suppress(s_tir.ScheduleError):
                plan.compute_inline(block)
    return plan.mod["main"]


def _without_scopes(function: Any) -> Any:
    """TVM's scatter kernels carry a pragma that its own code generator then warns of."""
    unwrap = (tirx.AttrStmt, lambda statement: statement.body if statement.attr_key == "pragma_scope" else statement)
    return function.with_body(tvm_ffi.structural_map(function.body, unwrap))


@tvm.transform.module_pass(opt_level=0)
def _inline_all(module: tvm.IRModule, _: Any) -> tvm.IRModule:
    for name, function in list(module.functions_items()):
        if isinstance(function, tirx.PrimFunc) and SCHEDULED not in (function.attrs or {}):
            module[name] = _inlined(_without_scopes(function))
    return module


@tvm.transform.module_pass(opt_level=0)
def _with_a_kernel(module: tvm.IRModule, _: Any) -> tvm.IRModule:
    """Without any machine code TVM writes the library as C source, which would need a compiler."""
    if not any(isinstance(function, tirx.PrimFunc) for function in module.functions.values()):
        idle = te.create_prim_func([te.compute((1,), lambda _: 0.0)])
        module["idle"] = idle.with_attr("global_symbol", "idle")
    return module


def lower(module: tvm.IRModule) -> tvm.IRModule:
    """Everything that does not depend on the CPU, so that it is done once for both."""
    target = tvm.target.Target(host())
    passes = [
        relax.transform.DecomposeOpsForInference(),
        relax.transform.LegalizeOps(LEGALIZERS),
        *pipeline.library_dispatch_passes(target),
        relax.transform.DeadCodeElimination(),
        relax.transform.AnnotateTIROpPattern(),
        relax.transform.FuseOps(),
        relax.transform.FuseTIR(),
        relax.transform.DeadCodeElimination(),
        _inline_all,
        *pipeline.dataflow_lower_passes(target),
        *pipeline.finalize_passes(target),
        _with_a_kernel,
    ]
    try:
        with target:
            return tvm.transform.Sequential(passes)(module)
    except Exception as error:
        raise OffloadError(f"TVM cannot compile the model's CPU part ({first_line(error)}).") from error


def _link(output: str, objects: list[str], machine: str, **_: Any) -> None:
    # With no sysroot the library records no glibc version, so it loads on old boards. The process supplies libm.
    command = [*linking(machine), "-o", output, *objects]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise OffloadError(f"Linking {output} failed: {result.stderr.strip()[-400:]}")


def write_library(lowered: tvm.IRModule, cpu: dict[str, Any], path: Path) -> None:
    try:
        executable = relax.build(lowered, tvm.target.Target(cpu), relax_pipeline=None)
    except Exception as error:
        raise OffloadError(f"TVM cannot compile the model's CPU part ({first_line(error)}).") from error
    path.parent.mkdir(parents=True, exist_ok=True)
    executable.export_library(str(path), fcompile=_link, machine=cpu["mtriple"].partition("-")[0])
