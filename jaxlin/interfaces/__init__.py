"""What `fit` asks of a model, a transform, a sampler and an estimator."""
