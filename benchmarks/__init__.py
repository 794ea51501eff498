"""Times jaxlin beside its peers: `python -m benchmarks --help`."""
