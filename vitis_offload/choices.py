"""The options that take one of a few words, and defaults. This imports nothing slow, so `--help` is quick."""

from pathlib import Path

# The first of each is the default.
EFFORTS = ("full", "fast")
SCHEDULES = ("fast", "safe", "serial")
COMPILERS = ("native", "vai_c_xir")
ATTENTIONS = ("auto", "cpu", "dpu")
ALLOWED_REWRITES = ("cap-dilation", "silu-to-hardswish", "sigmoid-to-hardsigmoid", "leaky-slope")
PREPROCESSINGS = ("imagenet", "0to1", "minus1to1", "0to255")
TASKS = ("classify", "segment", "image", "detect", "embed", "depth", "points", "text", "raw")
HEADS = tuple(sorted(path.stem for path in Path(__file__).with_name("heads").glob("[a-z]*.py")))
MODELS = "a torchvision name, timm:NAME, hf:NAME, ultralytics:FILE.pt, FILE.py:CALLABLE, FILE.pt2 or FILE.onnx"
EXTRA_TIME = 15.0  # in percent
BY_OPTION = {"effort": EFFORTS, "schedule": SCHEDULES, "compiler": COMPILERS, "attention": ATTENTIONS}
