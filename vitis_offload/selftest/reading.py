"""What the record of a self-test shows: which programs passed, and which ruler the DPU keeps time by."""

from __future__ import annotations

import math
import textwrap
from typing import TypedDict

from vitis_offload.runtime.board import stalls
from vitis_offload.selftest.runner import Entry, Probe, Record

_FITS_WITHIN = 1.15
_CLOCK_SLACK = 2  # a count of more cycles than this many times what fits in the call is not that call's


class Reading(TypedDict):
    """Cycles for one repeat of a probe."""

    name: str
    tests: str
    measured_cycles: float
    ruler_cycles: dict[str, float]
    nearer: str


class Timing(TypedDict):
    method: str
    readings: list[Reading]
    fits: str | None  # the ruler that every reading is close to


def _apart(a: float, b: float) -> float:
    return abs(math.log(max(a, 1e-3) / b))


def _measured_cycles(probes: list[Probe], clock_mhz: int) -> tuple[str, list[float]]:
    called = [(probe["seconds"] or 0) * clock_mhz * 1e6 for probe in probes]
    counted = [float(probe["counters"]["CYCLES"]) if probe["counters"] else 0 for probe in probes]
    if all(0 < cycles < _CLOCK_SLACK * most for cycles, most in zip(counted, called)):
        return "the DPU's cycle counter", counted
    return f"the time of a call, at {clock_mhz} MHz", called


def timing(record: Record) -> Timing | None:
    """The probe without repeats gives what every run costs, which is taken off the others."""
    probes = sorted((p for p in record.get("probes", []) if p["result"] == "pass"), key=lambda p: p["repeats"] > 0)
    if len(probes) < 2 or probes[0]["repeats"]:
        return None
    method, (least, *measured) = _measured_cycles(probes, record["board"]["clock_mhz"])
    empty, readings = probes[0]["ruler_cycles"], []
    for probe, cycles in zip(probes[1:], measured):
        each = (cycles - least) / probe["repeats"]
        rulers = {name: (total - empty[name]) / probe["repeats"] for name, total in probe["ruler_cycles"].items()}
        nearer = min((_apart(each, cycles), name) for name, cycles in rulers.items())[1]
        readings.append(
            Reading(name=probe["name"], tests=probe["tests"], measured_cycles=each, ruler_cycles=rulers, nearer=nearer)
        )
    worst = {name: max(_apart(r["measured_cycles"], r["ruler_cycles"][name]) for r in readings) for name in empty}
    fits = next((name for name, distance in worst.items() if distance < math.log(_FITS_WITHIN)), None)
    return Timing(method=method, readings=readings, fits=fits)


def heading(record: Record) -> str:
    device = f"stood in for by {record['stand_in']}" if record["stand_in"] else record["device"]
    board = "".join(
        f"\n  {name}: {value}" for name, value in record.get("board", {}).items() if value and name != "cma_bytes"
    )
    return f"offload {record['version']} self-test for fingerprint {record['fingerprint']}\nDevice: {device}{board}"


def line(entry: Entry) -> str:
    counters = entry.get("counters") if entry["result"] == "hang" else None
    details = [" ".join(f"{name} {counters[name]}" for name in stalls.NAMES) if counters else "", entry["detail"]]
    indented = [textwrap.indent(detail, " " * 10) for detail in details if detail]
    return "\n".join([f"  {entry['result'].upper():<8}{entry['name']:<23} {entry['tests']}", *indented])


def _timing_lines(found: Timing, stand_in: str | None) -> list[str]:
    readings = found["readings"]
    rulers = list(readings[0]["ruler_cycles"])
    lines = [f"Cycles for one repeat, by {found['method']}:", "".join(f"{n:>11}" for n in ("measured", *rulers))]
    for reading in readings:
        cycles = (reading["measured_cycles"], *reading["ruler_cycles"].values())
        lines.append(f"{''.join(f'{value:11.1f}' for value in cycles)}  {reading['tests']}")
    nearer = " and ".join(f"{sum(r['nearer'] == name for r in readings)} nearer the {name}" for name in rulers)
    lines.append(
        f"Every probe is within {_FITS_WITHIN - 1:.0%} of the {found['fits']} ruler."
        if found["fits"]
        else f"Neither ruler fits every probe: {nearer}."
    )
    return lines + ["These times are the stand-in's, and say nothing about a DPU."] * bool(stand_in)


def verdict(record: Record, found: Timing | None) -> str:
    lines = [line(probe) for probe in record.get("probes", []) if probe["result"] not in ("pass", "not run")]
    lines += _timing_lines(found, record["stand_in"]) if found else []
    if record.get("counters_count"):
        lines.append(f"The engines' counters count {record['counters_count']}.")
    passed = sum(entry["result"] == "pass" for entry in record["programs"])
    lines.append(f"{passed} of {len(record['programs'])} passed, on {record['system']}.")
    if stuck_by := record["stuck_by"]:
        lines.append(f"The DPU stopped answering after {stuck_by}. {record.get('recovery', '')}".strip())
    return "\n".join(lines)
