"""The `proof` folder: what a bundle needs to prove itself on a board, and to say what is wrong if it cannot.

It is a self-test bundle of its own, whose programs are the trials. With them lie the serial programs and the plan.
The plan has its texts ready, so that Python and C say the same.
"""

from __future__ import annotations

import json
import shlex
from typing import TypedDict, cast

from vitis_offload.bundle.contents import Bundle
from vitis_offload.bundle.manifest import Manifest
from vitis_offload.errors import malformed

FOLDER = "proof"
PLAN = f"{FOLDER}/plan.json"


class Trial(TypedDict):
    always: bool  # even if the golden bytes are right, since other inputs might not be
    finding: str  # what it means if it fails
    flags: list[str]  # quoted for a shell. With them, a build avoids the feature; there may be none.


class Plan(TypedDict):
    serial: list[str]  # the file of each subgraph's serial code. There are none if the xmodels themselves are serial.
    cycles: list[int]  # of the serial programs together, on the two rulers
    cost: str
    trials: list[Trial]  # for each program of the folder. The first is the plainest that there is.
    makers: dict[str, str]  # for each output of a subgraph, its layer in the user's model
    command: str  # that builds the bundle again
    otherwise: str  # the way out when no trial's flags are


def read_plan(bundle: Bundle) -> Plan | None:
    """A bundle of an earlier release has none, nor has one from AMD's compiler."""
    if PLAN not in bundle.manifest.files:
        return None
    with malformed(str(bundle.folder / PLAN)):
        return cast(Plan, json.loads(bundle.file(PLAN).read_bytes()))


def build_command(manifest: Manifest, target: str) -> str:
    """A build from Python leaves no command, and MODEL then stands for the model and its options."""
    return shlex.join(["offload", *(manifest.command or ["build", "MODEL"]), "--target", target])
