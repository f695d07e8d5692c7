"""From a frame to boxes, and from boxes to a score."""
