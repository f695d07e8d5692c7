"""The three graphs that a model passes through: source nodes, DPU layers, and kernels on views of DDR."""
