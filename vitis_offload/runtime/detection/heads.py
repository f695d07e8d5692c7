"""The families of detectors, by the name that --head takes."""

from vitis_offload.runtime.detection.head import Head
from vitis_offload.runtime.detection.ssd import Ssd
from vitis_offload.runtime.detection.yolov5 import Yolov5
from vitis_offload.runtime.detection.yolov8 import Yolov8
from vitis_offload.runtime.detection.yolox import Yolox

HEADS: dict[str, type[Head]] = {head.name: head for head in (Yolov5, Yolov8, Yolox, Ssd)}
