"""The DPU itself, from AMD's open sources (docs/reference/xmodels.md). Nothing here imports the compiler."""
