"""What a solver needs to know of a model and its data."""
