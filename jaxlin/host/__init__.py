"""What `fit` and `Fit` do around the traceable core: check, pad, thread, fetch and report."""
