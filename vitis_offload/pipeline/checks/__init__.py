"""What a build checks of its model, its data and its result."""
