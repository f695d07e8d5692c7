"""Opens a bundle and its device for a command."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from vitis_offload.bundle.contents import Bundle
from vitis_offload.cli.console import Console
from vitis_offload.device_choice import open_device
from vitis_offload.runtime.devices import Device


def on_device(
    bundle: Bundle,
    name: str,
    console: Console,
    work: Callable[[Device], tuple[Mapping[str, object], str]],
    retry: bool = False,
) -> int:
    """`work` returns its result as data and as text. Both get a heading that says what really ran."""
    if bundle.notice:
        console.warn(bundle.notice)
    device, manifest = open_device(bundle, name, retry), bundle.manifest
    if device.notice:
        console.warn(device.notice)
    data, text = work(device)
    heading = {
        "model": manifest.model,
        "target": manifest.target.name,
        "fingerprint": hex(manifest.target.fingerprint),
        "device": device.name,
        "program": device.program or None,
        "hardware": device.name == "dpu" and not device.stand_in,
        "stand_in": device.stand_in or None,
        "timing_only": manifest.timing_only,
    }
    console.result({**heading, **data}, f"{manifest.model} for {manifest.target}\nDevice: {device.description}\n{text}")
    return 0
