"""The options that take one of a few words. This imports nothing, so that `--help` can list them at once."""

# The first of each is the default.
EFFORTS = ("full", "fast")
SCHEDULES = ("fast", "safe")
COMPILERS = ("native", "vai_c_xir")
ALLOWED_REWRITES = ("cap-dilation", "silu-to-hardswish", "sigmoid-to-hardsigmoid", "leaky-slope")
TASKS = ("classify", "segment", "image", "detect", "raw")
HEADS = ("yolov5", "yolov8", "yolox", "ssd")
BY_OPTION = {"effort": EFFORTS, "schedule": SCHEDULES, "compiler": COMPILERS}
