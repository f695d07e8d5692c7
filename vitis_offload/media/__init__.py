"""Photos, frames and video, and how they become a model's input."""
