"""The instruction set: one table drives the encoder, the decoder and the disassembler."""

from __future__ import annotations

import enum
import struct
from collections.abc import Iterable
from typing import NamedTuple

from vitis_offload.errors import ProgramError

# Engines, by their bit in `dpdon` and `dpdby`.
LOAD, SAVE, CONV, MISC = range(4)
ENGINE_NAMES = ("load", "save", "conv", "misc")
MAX_OUTSTANDING_TOKENS = 31  # on one counter. Its width is unknown, and AMD's B4096 programs stay within this.
MAX_REGION_BYTES = 1 << 29  # `ddr_addr` has 29 bits


class Activation(enum.IntEnum):
    NONE = 0
    RELU = 1
    LEAKY = 3
    RELU6 = 4


class AluMode(enum.IntEnum):
    DEPTHWISE = 0
    PRELU = 1
    AVERAGE = 2
    MAX = 3
    LEAKY = 4
    MAX_REDUCE = 5
    DEPTHWISE_NO_BIAS = 6
    HARD_SIGMOID = 7


HARD_SIGMOID_FACTOR = 2731  # 2**14 / 6
WEIGHTED_MODES = (AluMode.DEPTHWISE, AluMode.PRELU, AluMode.DEPTHWISE_NO_BIAS)
POINTWISE_MODES = (AluMode.PRELU, AluMode.LEAKY, AluMode.HARD_SIGMOID)
# These use shift_cut, shift_bias and act_type as a CONV does. The others hold their shifts in codes.
CONV_LIKE_MODES = (AluMode.DEPTHWISE, AluMode.DEPTHWISE_NO_BIAS, AluMode.HARD_SIGMOID)
SAVE_ARGMAX, SAVE_MAX = 2, 3
LOAD_CONSTANT = 7  # in `broadcast`

# name: (opcode, engine, one string for each word). A field is name:lowest bit:width, and * if stored minus one.
_TABLE = {
    "LOAD": (0, LOAD, (
        "bank_addr:0:12 bank_id:14:6",
        "jump_write:0:10* jump_read:10:16*",
        "length:0:10* channel:10:14* pad_idx:27:5*",
        "reg_id:0:3 const_value:8:8 broadcast:16:4 mode_avg:20:2 pad_end:22:5 pad_start:27:5",
        "ddr_addr:0:29",
    )),
    "SAVE": (4, SAVE, (
        "bank_addr:0:12 bank_id:14:6",
        "jump_read:0:10* jump_write:10:16* argmax:27:2 hp_id:29:2",
        "length:0:10* channel:10:12*",
        "reg_id:0:3 const_value:8:8 const_en:16:1",
        "ddr_addr:0:29",
    )),
    "CONVINIT": (9, CONV, (
        "jump_read:0:10* shift_cut:10:6 act_type:16:4",
        "jump_read_endl:0:10* shift_bias:10:6 stride_out:28:4*",
        "jump_write:0:10* stride_offset_in:10:3 valid_pixel_parallel:13:3* kernel_h:24:4* stride_h:28:4*",
        "jump_write_endl:0:10* stride_offset_out:10:3 kernel_w:24:4* stride_w:28:4*",
    )),
    "CONV": (8, CONV, (
        "bank_addr_in:0:12 pad_top:12:4 pad_left:16:4",
        "bank_addr_out:0:12 pad_bottom:12:4 pad_right:16:4 channel_group:24:8*",
        "bank_addr_weights:0:12 bank_id_in:12:6 length:22:10*",
        "bank_addr_bias:0:12 bank_id_out:12:6 bank_addr_in_1:18:12",
        "bank_addr_in_2:0:12 bank_addr_in_3:12:12 channel_offset:24:5",
    )),
    "ALUINIT": (1, MISC, (
        "kernel_w:0:8* kernel_h:8:8* exec_mode:16:4",
        "stride_offset_out:0:8 stride_offset_in:8:8 stride_w:16:8* stride_h:24:8*",
        "length:0:11* channel_offset:11:5 channel_group:16:8* stride_out:24:8*",
        "shift_prelu_n:0:6 shift_cut:6:6 shift_bias:12:6 act_type:18:4 shift_prelu_p:22:6",
        "jump_read_endl:0:13* jump_read:13:10* multi_factor:23:8",
        "jump_write_endl:0:13* jump_write:13:10* jump_read_weights:23:9",
    )),
    "ALU": (2, MISC, (
        "bank_addr_out:0:14 bank_id_out:14:6",
        "bank_addr_in:0:14 bank_id_in:14:6 valid_pixel_parallel:20:3* pad_bottom:23:8",
        "bank_addr_in_1:0:14 pad_right:14:8 pad_left:22:4 pad_top:26:4",
        "bank_addr_in_2:0:14 bank_addr_weights:14:14 kernel_d:28:4*",
        "bank_addr_in_3:0:14 bank_addr_bias:14:14",
    )),
    "ELEWINIT": (13, MISC, (
        "share_pp:13:1 bank_id_in:14:6",
        "bank_addr_in:0:14 jump_read_endl:14:13* id:27:2 jump_bank:29:3*",
        "jump_read:0:12 shift_read:12:4",
    )),
    "ELEW": (14, MISC, (
        "length:0:11* act_type:11:1 elew_type:12:2 bank_id_out:14:6",
        "bank_addr_out:0:14 jump_write_endl:14:13* num:27:2* valid_pixel_parallel:29:3*",
        "jump_write:0:12* shift_write:12:5 channel_group:17:8*",
    )),
    "END": (7, SAVE, ("",)),
}  # fmt: skip


class Field(NamedTuple):
    name: str
    word: int
    low: int
    mask: int
    least: int


class Format(NamedTuple):
    opcode: int
    engine: int
    words: struct.Struct
    fields: dict[str, Field]
    defaults: dict[str, int]


def _format(opcode: int, engine: int, words: tuple[str, ...]) -> Format:
    fields = {}
    for index, word in enumerate(words):
        for text in word.split():
            name, low, width = text.rstrip("*").split(":")
            fields[name] = Field(name, index, int(low), (1 << int(width)) - 1, int(text.endswith("*")))
    defaults = {name: field.least for name, field in fields.items()}
    return Format(opcode, engine, struct.Struct(f"<{len(words)}I"), fields, defaults)


FORMATS = {name: _format(*row) for name, row in _TABLE.items()}
_NAMES = {layout.opcode: name for name, layout in FORMATS.items()}


def field_limit(op: str, name: str) -> int:
    """The largest value that a field can hold."""
    field = FORMATS[op].fields[name]
    return field.mask + field.least


class Instruction:
    """One instruction. `fields` has every field's true value; those not given take their least."""

    __slots__ = ("dpdby", "dpdon", "engine", "fields", "op")

    def __init__(self, op: str, **fields: int) -> None:
        layout = FORMATS[op]
        self.op = op
        self.engine = layout.engine
        self.fields = {**layout.defaults, **fields}
        # Waiting for and posting to its own engine is how AMD's programs keep each engine in order.
        self.dpdon = self.dpdby = 1 << layout.engine

    def __repr__(self) -> str:
        """The text form, which AMD's simulator also reads."""
        fields = "".join(f" {name} {value}" for name, value in self.fields.items())
        return f"{self.op} {self.dpdon:04b} {self.dpdby:04b}{fields}"


def encode(instructions: Iterable[Instruction]) -> bytes:
    chunks = []
    for instruction in instructions:
        layout = FORMATS[instruction.op]
        words = [0] * (layout.words.size // 4)
        words[0] = layout.opcode << 28 | instruction.dpdon << 24 | instruction.dpdby << 20
        for name, value in instruction.fields.items():
            _, word, low, mask, least = layout.fields[name]
            if not 0 <= value - least <= mask:
                raise ProgramError(f"{instruction.op} {name} {value} is outside {least}..{mask + least}.")
            words[word] |= (value - least) << low
        chunks.append(layout.words.pack(*words))
    return b"".join(chunks)


def decode(code: bytes) -> list[Instruction]:
    if len(code) % 4:
        raise ProgramError(f"The machine code is truncated: {len(code)} bytes is not a whole number of words.")
    instructions = []
    offset = 0
    while offset < len(code):
        opcode = code[offset + 3] >> 4
        if opcode not in _NAMES:
            raise ProgramError(f"Opcode {opcode} at byte {offset} of the machine code is not an ISA1 instruction.")
        layout = FORMATS[_NAMES[opcode]]
        if offset + layout.words.size > len(code):
            raise ProgramError(f"The machine code is truncated inside a {_NAMES[opcode]} at byte {offset}.")
        words = layout.words.unpack_from(code, offset)
        instruction = Instruction(_NAMES[opcode])
        instruction.fields = {n: (words[w] >> low & mask) + least for n, w, low, mask, least in layout.fields.values()}
        instruction.dpdon, instruction.dpdby = words[0] >> 24 & 15, words[0] >> 20 & 15
        instructions.append(instruction)
        offset += layout.words.size
    return instructions
