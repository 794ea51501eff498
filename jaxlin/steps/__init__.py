"""The transforms and samplers that come before a model in a pipeline."""
