"""What every operator family stands on: patterns, refusals, and layers without inputs."""
