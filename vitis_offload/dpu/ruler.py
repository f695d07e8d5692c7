"""The fixed cycle rulers. Every figure from one is an estimate; docs/internals/timing.md has the rules."""

from typing import NamedTuple

from vitis_offload.dpu.isa import LOAD, SAVE


class Ruler(NamedTuple):
    name: str
    issue_cycles: int  # that an instruction takes besides its work, but for these two kinds:
    conv_issue_cycles: int
    misc_issue_cycles: int  # ALU and ELEW
    transfer_token_cycles: int  # from the end of a LOAD or SAVE until its token arrives
    compute_token_cycles: int
    load_factor: float
    alu_factor: float
    bytes_per_cycle: int  # on the memory channel, which LOAD and SAVE share
    read_ports: bool = False  # whether each group of feature-map banks serves one reader at a time
    shortest_run: int = 64  # bytes

    def issue(self, op: str) -> int:
        if op == "CONV":
            return self.conv_issue_cycles
        return self.misc_issue_cycles if op in ("ALU", "ELEW") else self.issue_cycles

    def token_cycles(self, sender: int) -> int:
        return self.transfer_token_cycles if sender in (LOAD, SAVE) else self.compute_token_cycles

    def transfer_cycles(self, length: float, channel: int, step: int) -> float:
        """How long a LOAD or SAVE holds the memory channel."""
        if step <= channel:
            return max(self.shortest_run, (length - 1) * step + channel) / self.bytes_per_cycle
        return length * max(self.shortest_run, channel) / self.bytes_per_cycle


YARDSTICK = Ruler(
    "yardstick",
    issue_cycles=8,
    conv_issue_cycles=8,
    misc_issue_cycles=8,
    transfer_token_cycles=0,
    compute_token_cycles=0,
    load_factor=1,
    alu_factor=1.5,
    bytes_per_cycle=18,
)
# It fits the published board times as well, and punishes short instructions, hand-overs and shared banks.
CAUTIOUS = Ruler(
    "cautious",
    issue_cycles=24,
    conv_issue_cycles=48,
    misc_issue_cycles=32,
    transfer_token_cycles=130,
    compute_token_cycles=30,
    load_factor=0.55,
    alu_factor=1,
    bytes_per_cycle=32,
    read_ports=True,
)
