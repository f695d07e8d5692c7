"""The fixed cycle rulers. Every figure from one is an estimate; docs/performance.md has the rules."""

from typing import NamedTuple


class Ruler(NamedTuple):
    issue_cycles: int  # that an instruction takes besides its work
    alu_factor: float
    bytes_per_cycle: int  # on the memory channel, which LOAD and SAVE share
    shortest_run: int = 64  # bytes

    def transfer_cycles(self, length: float, channel: int, step: int) -> float:
        """How long a LOAD or SAVE holds the memory channel."""
        if step <= channel:
            return max(self.shortest_run, (length - 1) * step + channel) / self.bytes_per_cycle
        return length * max(self.shortest_run, channel) / self.bytes_per_cycle


YARDSTICK = Ruler(issue_cycles=8, alu_factor=1.5, bytes_per_cycle=18)
