"""What the quantizer is told of a model's task and data."""

from __future__ import annotations

from typing import NamedTuple


class Aim(NamedTuple):
    maps_inputs: bool = False  # the CPU may scale and centre each channel of an input, where they are in unlike units
    free_ports: bool = False  # it may do so at both ends, wherever that helps
    level_outputs: bool = False  # each channel of the outputs matters as much, however small it is
    finds_objects: bool = False  # nearly all that the photos show is background
    one_sided: bool = False  # the samples got only one answer, so the ranges need room for the others
