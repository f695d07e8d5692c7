"""targets and models."""

from __future__ import annotations

import textwrap
from argparse import Namespace

from vitis_offload.choices import MODELS
from vitis_offload.cli.console import Console
from vitis_offload.dpu.boards import known_targets
from vitis_offload.report.text import table

_TARGET_HELP = """A name means another fingerprint in Vitis AI 2.5 (and DPU-PYNQ) than in 3.0 and 3.5.
Choose with @2.5 or @3.0. --target also takes a fingerprint, an arch.json, or the saved output of
`xdputil query`, which is the surest."""


def targets(_: Namespace, console: Console) -> None:
    found = [
        {
            "name": target.name,
            "size": target.size,
            "fingerprint": hex(target.fingerprint),
            "vitis_ai": "3.0, 3.5" if target.argmax else "2.5",
            "clock_mhz": target.clock_mhz,
            "cores": target.cores,
        }
        for target in known_targets()
    ]
    listing = table(
        ("target", "size", "fingerprint", "Vitis AI", "MHz", "cores"), [list(entry.values()) for entry in found]
    )
    console.result({"targets": found}, f"{listing}\n\n{_TARGET_HELP}")


def models(_: Namespace, console: Console) -> None:
    from vitis_offload.frontend.sources import ssd, zoo

    groups = {"segmenters": zoo.segmenters(), "classifiers": zoo.classifiers(), "detectors": list(ssd.SSDS)}
    parts = [
        f"torchvision's {kind}:\n{textwrap.fill(' '.join(names), 100, initial_indent='  ', subsequent_indent='  ')}"
        for kind, names in groups.items()
    ]
    parts += [f"{alias} means {name}." for alias, name in zoo.ALIASES.items()]
    console.result(
        {**groups, "aliases": zoo.ALIASES},
        "\n".join([*parts, f"A model is {MODELS}."]),
    )
