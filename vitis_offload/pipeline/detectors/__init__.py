"""What a build finds out about a detector."""
