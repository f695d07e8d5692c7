"""A detector that no --head reads. Copy this for yours: offload build fastestdet.py --calib photos"""

import torch

MODEL = "fastestdet_352.onnx"  # beside this file; --weights names another
PREPROCESSING = {"preprocess": "0to1", "bgr": True, "interpolation": "opencv"}
THRESHOLDS = {"conf": 0.5}  # its scores run high


def decode(output):
    """From (1, 5 + classes, rows, columns) to every cell's corners, as fractions of the input, and its scores."""
    cells = output[0].permute(1, 2, 0)
    rows, columns = cells.shape[:2]
    places = torch.stack(torch.meshgrid(torch.arange(columns), torch.arange(rows), indexing="xy"), -1)
    centres = (places + cells[..., 1:3].tanh()) / torch.tensor([columns, rows])
    halves = cells[..., 3:5].sigmoid() / 2
    return torch.cat([centres - halves, centres + halves], -1), cells[..., :1] ** 0.6 * cells[..., 5:] ** 0.4
