"""A board with no hardware: AMD's real VART, over a driver of ours, over the simulator."""
