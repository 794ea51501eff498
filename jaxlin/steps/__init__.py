"""What comes before a model in a pipeline: transformations of the columns, and samplers."""
