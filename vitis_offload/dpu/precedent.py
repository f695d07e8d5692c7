"""What AMD's compiler has been seen to emit. Anything beyond it is backed by AMD's simulator alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from vitis_offload.dpu import addressing
from vitis_offload.dpu.addressing import Fields
from vitis_offload.dpu.isa import WEIGHTED_MODES, Activation, AluMode, Instruction
from vitis_offload.dpu.target import Target


class Precedent(NamedTuple):
    name: str  # also that of the self-test program that tries it
    op: str
    beyond: str
    passed_by: Callable[[Fields], object]


PRECEDENTS = (
    Precedent(
        "load_wide", "LOAD", "a pixel or a step of over 1280 bytes", lambda f: max(f["channel"], f["jump_read"]) > 1280
    ),
    Precedent(
        "load_long",
        "LOAD",
        "over 23,842 bytes at once",
        lambda f: f["length"] * f["channel"] > 23842 or f["length"] > 728,
    ),
    Precedent("load_masked_tail", "LOAD", "more than one masked pixel at the end", lambda f: f["pad_idx"] > 1),
    Precedent(
        "save_wide",
        "SAVE",
        "a pixel of over 1024 bytes, or a step of over 512",
        lambda f: f["channel"] > 1024 or f["jump_write"] > 512,
    ),
    Precedent(
        "weights_from_workspace",
        "LOAD",
        "convolution weights that are a tensor, and not constants",
        lambda f: f["conv_weights"] and f["reg_id"] != 0,
    ),
    Precedent("save_argmax", "SAVE", "argmax or max over channels", lambda f: f["argmax"]),
    Precedent("conv_kernel", "CONV", "a kernel over 13", lambda f: max(f["kernel_h"], f["kernel_w"]) > 13),
    Precedent(
        "conv_stride", "CONV", "a stride over 2", lambda f: max(f["stride_h"], f["stride_w"], f["stride_out"]) > 2
    ),
    Precedent(
        "conv_deep",
        "CONV",
        "over 80 lines a pixel, or 338 a filter",
        lambda f: f["channel_group"] > 80 or f["channel_group"] * f["kernel_h"] * f["kernel_w"] > 338,
    ),
    Precedent(
        "conv_pad", "CONV", "padding over 1 on the left or 2 on top", lambda f: f["pad_left"] > 1 or f["pad_top"] > 2
    ),
    Precedent("conv_shift", "CONV", "shift_cut outside 4..14", lambda f: not 4 <= f["shift_cut"] <= 14),
    Precedent("conv_relu6", "CONV", "ReLU6", lambda f: f["act_type"] == Activation.RELU6),
    Precedent(
        "conv_part_of_pixel",
        "CONV",
        "reading only some lines of each pixel",
        lambda f: f["jump_read"] > f["channel_group"],
    ),
    Precedent(
        "alu_kernel", "ALU", "a kernel over 100 wide or 68 high", lambda f: f["kernel_w"] > 100 or f["kernel_h"] > 68
    ),
    Precedent("alu_stride", "ALU", "a stride over 3", lambda f: max(f["stride_h"], f["stride_w"]) > 3),
    Precedent("alu_stacked_output", "ALU", "several output rows in a bank", lambda f: f["stride_out"] > 1),
    Precedent("alu_relu6", "ALU", "ReLU6 or leaky ReLU", lambda f: f["act_type"] > Activation.RELU),
    Precedent("elew_repeat", "ELEW", "an operand repeated along the row", lambda f: f["repeats"]),
    Precedent("elew_many", "ELEW", "more than two operands", lambda f: f["num"] > 2),
)


# AMD's programs have these too. A board may still get one wrong, and then it helps to know which.
COMMON = (
    Precedent("conv", "CONV", "", lambda f: True),
    Precedent("conv_strided", "CONV", "", lambda f: max(f["stride_h"], f["stride_w"]) > 1),
    Precedent("conv_leaky", "CONV", "", lambda f: f["act_type"] == Activation.LEAKY),
    Precedent("depthwise", "ALU", "", lambda f: f["exec_mode"] in WEIGHTED_MODES),
    Precedent("max_pool", "ALU", "", lambda f: f["exec_mode"] == AluMode.MAX),
    Precedent("average_pool", "ALU", "", lambda f: f["exec_mode"] == AluMode.AVERAGE),
    Precedent("hard_sigmoid", "ALU", "", lambda f: f["exec_mode"] == AluMode.HARD_SIGMOID),
    Precedent("add", "ELEW", "", lambda f: not f["elew_type"]),
    Precedent("multiply", "ELEW", "", lambda f: f["elew_type"]),
    Precedent("augmentation", "LOAD", "", lambda f: f["pad_start"] or f["pad_end"]),
)


def uses(
    instructions: list[Instruction], target: Target, features: Sequence[Precedent], owners: Sequence[str] = ()
) -> dict[Precedent, list[str]]:
    """The features that occur, each with the owners of the instructions that have it."""
    found: dict[Precedent, list[str]] = {feature: [] for feature in features}
    left: dict[tuple[str, str], list[Precedent]] = {}
    for operation in addressing.resolve(instructions, target):
        fields, owner = operation.fields, owners[operation.position] if owners else ""
        if owners and not owner:  # a spacer, whose result nothing uses
            continue
        if operation.op == "LOAD":
            fields = {**fields, "conv_weights": target.weight_bank <= fields["bank_id"] < target.alu_weight_bank}
        if operation.op == "ELEW":
            fields = {**fields, "repeats": any(block.step == 0 and block.pixels > 1 for block in operation.inputs)}
        if (key := (operation.op, owner)) not in left:
            left[key] = [feature for feature in features if feature.op == operation.op]
        for feature in [feature for feature in left[key] if feature.passed_by(fields)]:
            left[key].remove(feature)
            found[feature].append(owner)
    return {feature: users for feature, users in found.items() if users}


def beyond_amd(instructions: list[Instruction], target: Target) -> list[Precedent]:
    return list(uses(instructions, target, PRECEDENTS))
