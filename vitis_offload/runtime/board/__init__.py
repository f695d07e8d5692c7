"""The DPU of a real board: VART, its faults, and what a board tells of itself."""
