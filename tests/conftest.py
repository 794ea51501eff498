import os

# The suite's time goes into compiling, most of it in optimisations that small inputs do not need.
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_backend_optimization_level=1"
