"""The DPU itself. Nothing here imports the compiler; the facts come from the open sources of AMD (docs/xmodels.md)."""
