"""Runs a packed application's script for systemd: python3 -m vitis_offload.cli.service SCRIPT."""

from __future__ import annotations

import runpy
import sys
import time

from vitis_offload.bundle.service_files import DPU_HUNG_STATUS
from vitis_offload.cli import process
from vitis_offload.errors import DeviceError
from vitis_offload.runtime import machine
from vitis_offload.runtime.board import dpu_facts, vart_faults

_LOOK_SECONDS = 1


def _dpu_is_loaded() -> bool:
    """On a Kria, XRT's device comes with the app. PYNQ has one from the start, and no DPU behind it."""
    devices = machine.system_path("sys/bus/platform/devices")
    has_driver = dpu_facts.is_vivado_flow() or any(devices.glob("*zyxclmm*")) or any(devices.glob("*/kds_*"))
    return (has_driver or not machine.is_zynq()) and not dpu_facts.lacks_its_overlay()


def _hang_behind(error: BaseException | None) -> DeviceError | None:
    """By its advice, since one from the proof's own process has lost its class. The script may have wrapped it."""
    while error and not (isinstance(error, DeviceError) and vart_faults.recovery() in str(error)):
        error = error.__context__
    return error if isinstance(error, DeviceError) else None


def main() -> None:
    process.end_as_for_ctrl_c()
    del sys.argv[0]
    try:
        if not _dpu_is_loaded():
            print(f"Waiting for the DPU to be loaded. {vart_faults.LOAD_THE_DPU}", flush=True)
        while not _dpu_is_loaded():
            time.sleep(_LOOK_SECONDS)
        runpy.run_path(sys.argv[0], run_name="__main__")
    except KeyboardInterrupt:
        pass
    except BaseException as error:
        if not (hang := _hang_behind(error)):
            raise
        print(f"{hang}\nThe application is not started again until then.", file=sys.stderr)
        sys.exit(DPU_HUNG_STATUS)


if __name__ == "__main__":
    main()
