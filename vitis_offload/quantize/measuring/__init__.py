"""What the calibration data shows of a graph. Nothing here changes one."""
