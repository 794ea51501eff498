"""Fits to data that comes a batch at a time."""
