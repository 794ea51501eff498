"""What is made of other models: multiclass codes, calibration, ensembles and pipelines."""
