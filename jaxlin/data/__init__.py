"""The rows of a fit, and the forms that `X` takes: dense, sparse, centred and in blocks."""
