"""What a DPUCZDX8G can do, decoded from its fingerprint."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from vitis_offload.dpu.isa import field_limit
from vitis_offload.dpu.ruler import CAUTIOUS, YARDSTICK, Ruler
from vitis_offload.errors import OffloadError

# The fingerprint's low nibble indexes this: (rows, channels) in parallel.
SIZES = ((4, 8), (4, 10), (8, 8), (4, 12), (8, 10), (8, 12), (8, 14), (8, 16))
# (name, lowest bit, width)
FEATURES = (
    ("architecture", 0, 4),
    ("ALU parallel", 8, 4),
    ("feature-map bank groups", 24, 2),
    ("channel augmentation", 26, 1),
    ("mean subtraction on load", 27, 1),
    ("leaky ReLU on conv", 28, 1),
    ("leaky ReLU on depthwise", 29, 1),
    ("argmax on save", 30, 1),
    ("conv write parallel", 32, 2),
    ("ALU write parallel", 34, 2),
    ("instruction set", 48, 8),
    ("DPU family", 56, 8),
)


def size_name(index: int) -> str:
    rows, channels = SIZES[index]
    return f"B{2 * rows * channels * channels}"


def features(fingerprint: int) -> dict[str, int]:
    return {name: (fingerprint >> low) & ((1 << width) - 1) for name, low, width in FEATURES}


def differences(ours: int, theirs: int) -> list[str]:
    """Each feature in which two fingerprints differ, as 'feature: ours against theirs'."""
    flags = {name for name, _, width in FEATURES if width == 1}

    def show(name: str, value: int) -> str:
        if name == "architecture" and value < len(SIZES):
            return size_name(value)
        if name == "instruction set":
            return f"ISA{value}"
        return ("yes" if value else "no") if name in flags else str(value)

    other = features(theirs)
    found = [f"{n}: {show(n, v)} against {show(n, other[n])}" for n, v in features(ours).items() if v != other[n]]
    return found or [f"undocumented bits {ours ^ theirs:#x}"]


@dataclass(frozen=True)
class Target:
    """One DPU configuration. Clock and cores only turn cycles into estimates; they never change the code."""

    bank_depth: ClassVar[int] = 2048  # lines
    max_lines: ClassVar[int] = field_limit("CONV", "channel_group")  # in one pixel of one instruction
    max_conv_kernel: ClassVar[int] = field_limit("CONVINIT", "kernel_h")
    max_conv_stride: ClassVar[int] = 8  # though the field holds more
    ruler: ClassVar[Ruler] = YARDSTICK  # wherever one figure is given
    cautious_ruler: ClassVar[Ruler] = CAUTIOUS

    fingerprint: int
    label: str = ""
    clock_mhz: int = 300
    cores: int = 1

    def __post_init__(self) -> None:
        found = self._features
        code = f"{self.fingerprint:#x}"
        if not 0 <= self.fingerprint < 1 << 64 or found["DPU family"] != 1:
            raise OffloadError(f"Fingerprint {code} is not a DPUCZDX8G. Only the Zynq UltraScale+ DPU is supported.")
        if found["instruction set"] != 1:
            raise OffloadError(
                f"Fingerprint {code} is an ISA{found['instruction set']} DPU. Only ISA1 (Vitis AI 2.5 and later) is "
                "supported; ISA0 is Vitis AI 1.3 to 2.0. Update the board's image, or compile the model again."
            )
        if found["architecture"] >= len(SIZES):
            raise OffloadError(f"Fingerprint {code} names none of the eight DPU sizes, B512 to B4096.")
        if found["feature-map bank groups"] < 2 or not 1 <= found["ALU parallel"] <= self.rows:
            raise OffloadError(f"Fingerprint {code} has too few bank groups or no usable ALU. Check it for typos.")

    @cached_property
    def _features(self) -> dict[str, int]:
        return features(self.fingerprint)

    @cached_property
    def rows(self) -> int:
        """Output rows that one CONV makes, and banks in a feature-map group."""
        return SIZES[self._features["architecture"]][0]

    @cached_property
    def channels(self) -> int:
        """Bytes in a bank line, and output channels that one CONV makes."""
        return SIZES[self._features["architecture"]][1]

    @cached_property
    def alu_rows(self) -> int:
        return self._features["ALU parallel"]

    @cached_property
    def weight_bank(self) -> int:
        """The first conv weight bank. All banks below it hold feature maps."""
        return self._features["feature-map bank groups"] * self.rows

    @cached_property
    def alu_weight_bank(self) -> int:
        return self.weight_bank + self.channels

    @cached_property
    def bias_bank(self) -> int:
        return self.alu_weight_bank + 1

    @property
    def rulers(self) -> tuple[Ruler, Ruler]:
        """Plans must be good on both."""
        return self.ruler, self.cautious_ruler

    @property
    def max_channels(self) -> int:
        return self.max_lines * self.channels

    @property
    def augments_channels(self) -> bool:
        return bool(self._features["channel augmentation"])

    @property
    def conv_leaky(self) -> bool:
        return bool(self._features["leaky ReLU on conv"])

    @property
    def alu_leaky(self) -> bool:
        return bool(self._features["leaky ReLU on depthwise"])

    @property
    def argmax(self) -> bool:
        return bool(self._features["argmax on save"])

    @property
    def size(self) -> str:
        return size_name(self._features["architecture"])

    @property
    def architecture(self) -> str:
        return f"DPUCZDX8G_ISA1_{self.size}"

    @property
    def name(self) -> str:
        return self.label or self.architecture

    def max_output_stride(self, on_conv: bool) -> int:
        """How many consecutive output rows an engine may put in one bank."""
        writers = 1 << self._features["conv write parallel" if on_conv else "ALU write parallel"]
        return max(1, min(4, self.rows // writers))

    def lines(self, channels: int) -> int:
        """Bank lines that one pixel takes."""
        return -(-channels // self.channels)

    def milliseconds(self, cycles: float) -> float:
        return cycles / self.clock_mhz / 1000

    def __str__(self) -> str:
        release = {0x5601: ", as in Vitis AI 3.0 and 3.5", 0x1601: ", as in Vitis AI 2.5 and DPU-PYNQ"}
        origin = release.get((self.fingerprint >> 16) & 0xFFFFFFFF, "")
        return f"{self.name} ({self.size}, fingerprint {self.fingerprint:#x}{origin})"
