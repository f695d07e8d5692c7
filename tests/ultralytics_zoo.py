"""Ultralytics' networks from their YAML designs: with three classes, and with weights that keep a signal."""

import os

import torch


def yolo(design, folder=None):
    """`design` is such as "yolov8n-seg". With a folder, it is saved there as training would, and loaded from that."""
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
    import ultralytics
    from ultralytics.nn.tasks import yaml_model_load

    torch.manual_seed(0)
    model = ultralytics.YOLO(f"{design}.yaml")
    network = type(model.model)(yaml_model_load(f"{design}.yaml"), nc=3, verbose=False)
    for norm in (layer for layer in network.modules() if isinstance(layer, torch.nn.BatchNorm2d)):
        norm.momentum = 1
    with torch.no_grad():
        network.train()(torch.rand(4, 3, 64, 64))
    network.names, network.task, network.args = {0: "cat", 1: "dog", 2: "fox"}, model.task, model.model.args
    model.model = network.eval()
    if folder is None:
        return model
    torch.save(
        {"model": None, "ema": network.half(), "train_args": {"imgsz": 64, "project": folder.name}}, folder / "best.pt"
    )
    return ultralytics.YOLO(folder / "best.pt")
