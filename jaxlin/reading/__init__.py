"""Users' frames, lists and labels as arrays. Models and metrics that are called directly use it."""
