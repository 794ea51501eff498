"""Choosing among models by their scores on rows that they were not trained on."""
