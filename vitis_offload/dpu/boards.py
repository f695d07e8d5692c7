"""Every way to name a target: a board, an architecture, a fingerprint, an arch.json, or what a board's tools print."""

from __future__ import annotations

import codecs
import difflib
import os
import re
from dataclasses import replace

from vitis_offload.dpu.target import SIZES, Target, size_name
from vitis_offload.errors import OffloadError

# The stock images differ in one bit: 3.0 added argmax on save. There was no new Zynq image for 3.5.
_RELEASES = {"2.5": 0x101000016010000, "3.0": 0x101000056010000, "3.5": 0x101000056010000}
# board: (size, MHz, cores, the release of its stock image)
_BOARDS = {
    "zcu104": (7, 300, 2, "3.0"),
    "zcu102": (7, 281, 3, "3.0"),
    "kv260": (7, 300, 1, "3.0"),
    "ultra96": (4, 200, 1, "2.5"),
}
_LARGEST_FILE = 1 << 20


def _fingerprint(size: int, release: str) -> int:
    return _RELEASES[release] | (SIZES[size][0] // 2) << 8 | size


def _by_name(name: str, release: str | None) -> Target | None:
    suffix = f"@{release}" if release else ""
    board = name.lower().removeprefix("dpuczdx8g-")
    if board in _BOARDS:
        size, clock, cores, stock = _BOARDS[board]
        return Target(_fingerprint(size, release or stock), f"DPUCZDX8G-{board}{suffix}", clock, cores)
    for size in range(len(SIZES)):
        if name.upper().removeprefix("DPUCZDX8G_ISA1_") == size_name(size):
            return Target(_fingerprint(size, release or "3.0"), f"DPUCZDX8G_ISA1_{size_name(size)}{suffix}")
    return None


def known_targets() -> list[Target]:
    """The targets that `offload targets` lists."""
    names = [*_BOARDS, *(size_name(size) for size in range(len(SIZES)))]
    found: list[Target] = []
    for name in names:
        variants = (_parse_name(name + suffix) for suffix in ("@3.0", "@2.5", ""))
        found += {target.fingerprint: target for target in variants}.values()
    return found


def _parse_name(text: str) -> Target:
    name, _, release = text.strip().partition("@")
    if release and release not in _RELEASES:
        raise OffloadError(f"Unknown Vitis AI release {release!r} in target {text!r}. Use @2.5, @3.0 or @3.5.")
    # Custom configurations are named after their fingerprint, as in DPUCZDX8G_ISA1_B4096_0101000016010407.
    code = re.fullmatch(r"(?:0x|DPUCZDX8G_ISA\d_B\d+_)?([0-9a-f]{15,16})|0x([0-9a-f]{1,16})", name, re.I)
    if code:
        return Target(int(code[1] or code[2], 16))
    if re.fullmatch(r"\d{17}", name):  # `xir` prints fingerprints in decimal
        return Target(int(name))
    target = _by_name(name, release or None)
    if target:
        return target
    if "ISA0" in name.upper():
        raise OffloadError(
            f"{name} is an ISA0 DPU (Vitis AI 1.3 to 2.0). Only ISA1 (2.5 and later) is supported: update the board."
        )
    if re.match(r"DPUC(?!ZDX8G)[A-Z0-9]{4}", name, re.I):
        raise OffloadError(f"{name} is not a Zynq DPU. Only the DPUCZDX8G is supported.")
    close = difflib.get_close_matches(name, [f"DPUCZDX8G-{board}" for board in _BOARDS] + list(_BOARDS), 1)
    hint = f" Did you mean {close[0]}?" if close else ""
    raise OffloadError(f"Unknown target {text[:80]!r}, and no file has that name.{hint} See `offload targets`.")


def _values(key: str, text: str) -> list[str]:
    """Vivado writes arch.json without quotes and `xdputil` logs around its JSON, so no JSON parser reads them all."""
    return re.findall(rf"""(?<!\w){key}["']?\s{{0,64}}[:=]\s{{0,64}}["']?([\w@.-]{{1,80}})""", text, re.I)


def reported_fingerprints(text: str) -> list[int]:
    """One for each DPU core, in the output of `xdputil query` or `show_dpu`. A softmax core's is 0."""
    codes = [int(code, 16) for code in _values("fingerprint", text) if re.fullmatch("0x[0-9a-f]+", code, re.I)]
    return [code for code in codes if code]


def reported_clock(text: str) -> int | None:
    clocks = (int(mhz) for mhz in _values(r"DPU Frequency \(MHz\)", text) if mhz.isdecimal())
    return next((mhz for mhz in clocks if 0 < mhz < 2000), None)


def parse_description(text: str, source: str) -> Target:
    """Read an arch.json, or the output of `xdputil query` or `show_dpu`."""
    codes = [code for code in _values("fingerprint", text) if code.lower() not in ("0x0", "0")]  # softmax cores are 0
    names = _values("target", text) or codes or _values("DPU Arch", text)
    if not names:
        raise OffloadError(
            f'{source} holds no "fingerprint" or "target". Give an arch.json, or `xdputil query` or `show_dpu` output.'
        )
    found = {target.fingerprint: target for target in map(_parse_name, dict.fromkeys(names))}
    if len(found) > 1:
        listed = ", ".join(f"{code:#x}" for code in found)
        raise OffloadError(f"{source} lists different DPUs ({listed}). Pass the one you mean as the target.")
    (target,) = found.values()
    return replace(target, clock_mhz=reported_clock(text) or target.clock_mhz, cores=max(len(codes), target.cores))


def resolve_target(spec: Target | str | int | os.PathLike[str]) -> Target:
    if isinstance(spec, Target):
        return spec
    if isinstance(spec, int):
        return Target(spec)
    path = os.fspath(spec)
    if not os.path.isfile(path):
        return _parse_name(path)
    with open(path, "rb") as file:
        data = file.read(_LARGEST_FILE)
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # PowerShell's `>` writes UTF-16
    return parse_description(data.decode("utf-16" if wide else "utf-8-sig", "replace"), path)
