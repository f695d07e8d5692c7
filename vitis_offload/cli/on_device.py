"""Opens a bundle and its device for a command."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from vitis_offload.bundle.contents import Bundle
from vitis_offload.cli.console import Console
from vitis_offload.device_choice import device_name, open_device
from vitis_offload.runtime.board.guard import guarded
from vitis_offload.runtime.devices import Device


def on_device(
    bundle: Bundle, name: str, console: Console, work: Callable[[Device], tuple[Mapping[str, object], str]]
) -> int:
    """`work` returns its result as data and as text. Both get a heading that says what really ran."""
    if bundle.notice:
        console.warn(bundle.notice)

    def run() -> int:
        device, manifest = open_device(bundle, name, guarded=True), bundle.manifest
        data, text = work(device)
        heading = {
            "model": manifest.model,
            "target": manifest.target.name,
            "fingerprint": hex(manifest.target.fingerprint),
            "device": device.name,
            "hardware": device.name == "dpu" and not device.stand_in,
            "stand_in": device.stand_in or None,
            "timing_only": manifest.timing_only,
        }
        console.result(
            {**heading, **data}, f"{manifest.model} for {manifest.target}\nDevice: {device.description}\n{text}"
        )
        return 0

    bundle.verify()
    return guarded(lambda: console.reporting(run), bundle) if device_name(bundle, name) == "dpu" else run()
