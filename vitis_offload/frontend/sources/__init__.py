"""Where models and their weights come from: names, checkpoints and exported programs."""
