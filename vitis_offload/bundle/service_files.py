"""What starts a packed application at boot: a systemd unit, and the script that it runs."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from vitis_offload.errors import OffloadError

DPU_HUNG_STATUS = 69
PLACE = "/opt"
# What a login on PYNQ sets up. It needs bash, which other images may lack.
PROFILE = (
    'for script in pynq_venv.sh xrt_setup.sh; do script="$OFFLOAD_SYSTEM_ROOT/etc/profile.d/$script"; '
    '[ ! -r "$script" ] || . "$script" >&2 < /dev/null; done'
)
_UNIT = """[Unit]
Description={name}, on the DPU
After=network.target
# A camera may be away for any time, so the tries never run out.
StartLimitIntervalSec=0

[Service]
ExecStart={place}/{name}/start
Environment=PYTHONUNBUFFERED=1
Restart=on-failure
RestartSec=10
# The DPU is hung, and only a reboot clears that.
RestartPreventExitStatus={hung}

[Install]
WantedBy=multi-user.target
"""
_START = """#!/bin/sh
# Waits for the DPU, and then runs the application with these arguments.
cd "$(dirname "$0")" && exec "$(command -v bash || echo sh)" -c {line} start "$@"
"""


def add_service(folder: Path, name: str, script: str) -> str:
    """Returns the line that sets it going, once the archive is unpacked in PLACE."""
    if not re.fullmatch(r"\w[\w.-]{0,200}", name, re.ASCII):
        raise OffloadError(
            f"The service is named after the archive, and systemd does not take {name!r}. "
            "Give -o a name of letters, digits, - and _."
        )
    line = f'{PROFILE}; exec python3 -m vitis_offload.cli.service {shlex.quote(f"./{script}")} "$@"'
    (folder / f"{name}.service").write_text(_UNIT.format(name=name, place=PLACE, hung=DPU_HUNG_STATUS))
    (folder / "start").write_text(_START.format(line=shlex.quote(line)), encoding="utf-8")
    (folder / "start").chmod(0o755)
    return f"systemctl enable {PLACE}/{name}/{name}.service && systemctl restart {name}.service"
