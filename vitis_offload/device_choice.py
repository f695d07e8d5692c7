"""Picks the device that runs a bundle's subgraphs.

The reference lives above the runtime, so the choice is made here.
"""

from __future__ import annotations

from vitis_offload.bundle.contents import FLOAT_LIBRARY, Bundle
from vitis_offload.errors import DeviceError, OffloadError
from vitis_offload.runtime import machine
from vitis_offload.runtime.board import vart_modules
from vitis_offload.runtime.board.vart_device import DpuDevice
from vitis_offload.runtime.devices import Device, SimulatorDevice
from vitis_offload.runtime.session import Session

NAMES = ("auto", "dpu", "simulator", "reference")


def _has_compiler() -> bool:
    return all(map(machine.has_module, ("vitis_offload.pipeline", "torch", "tvm")))


def _has_host_part(bundle: Bundle) -> bool:
    return _has_compiler() and bundle.has(FLOAT_LIBRARY)


def device_name(bundle: Bundle, name: str) -> str:
    if name not in NAMES:
        raise OffloadError(f"Unknown device {name!r}. Use one of: {', '.join(NAMES)}.")
    if name != "auto":
        return name
    # AMD's Docker image has VART and no DPU.
    if vart_modules.is_installed() and not machine.has_module("nndct_shared"):
        return "dpu"
    if machine.is_zynq() or (machine.is_arm() and not _has_compiler()):
        raise DeviceError(vart_modules.MISSING)
    return "reference" if _has_host_part(bundle) else "simulator"


def open_device(bundle: Bundle, name: str, retry: bool = False) -> Device:
    bundle.verify()
    name = device_name(bundle, name)
    if name == "dpu":
        return DpuDevice(bundle, retry)
    if name == "simulator":
        return SimulatorDevice(bundle)
    if not _has_host_part(bundle):
        raise OffloadError(
            "The reference device needs the pip-installed offload and the bundle's host folder. Use --device simulator."
        )
    return host_device(bundle)


def host_device(bundle: Bundle) -> Device:
    """The quicker of the two that need no DPU, as far as it is here."""
    if not _has_host_part(bundle):
        return SimulatorDevice(bundle)
    from vitis_offload.pipeline.host_devices import ReferenceDevice

    return ReferenceDevice(bundle)


def float_session(bundle: Bundle) -> Session | None:
    """The float model, where it can be run."""
    if not _has_host_part(bundle):
        return None
    from vitis_offload.pipeline.host_devices import FloatSession

    return FloatSession(bundle)
