"""What `inspect --fps` finds, as data and as text."""

from __future__ import annotations

from typing import TypedDict

from vitis_offload.bundle.reports import Sized, Stream


class SizedInput(TypedDict):
    shape: list[int]
    stream: Stream


class Reaching(TypedDict):
    model: str
    fps: float
    target: str
    given_input: SizedInput  # on the target
    smallest_dpu: Sized | None  # one core of it, at the given input
    largest_dpu: Sized | None  # where not even that reaches the rate
    largest_input: SizedInput | None  # on the target
    input_limit: str  # what else than the rate ended the search for it


def _rate(stream: Stream) -> str:
    return f"{stream['estimated_fps']:.1f} frames a second, bound by the {stream['bound_by']}"


def _at(found: SizedInput) -> str:
    return f"{'x'.join(map(str, found['shape']))}: {_rate(found['stream'])}"


def described(found: Reaching) -> str:
    dpu = "none is quick enough"
    if size := found["smallest_dpu"]:
        dpu = f"one {size['size']} at 300 MHz: {_rate(size['stream'])}; {size['luts']:,} LUTs and {size['dsps']} DSPs"
    elif size := found["largest_dpu"]:
        dpu += f"; one {size['size']} gives {_rate(size['stream'])}"
    largest = _at(found["largest_input"]) if found["largest_input"] else "none is known to reach it"
    lines = [
        f"{found['model']} at {found['fps']:g} frames a second, estimated and not measured",
        f"  Smallest DPU   {dpu}",
        f"  Largest input  on {found['target']}, {largest}",
        *[f"                 {found['input_limit']}"] * bool(found["input_limit"]),
        f"  As it is       on {found['target']}, {_at(found['given_input'])}",
    ]
    return "\n".join(lines)
