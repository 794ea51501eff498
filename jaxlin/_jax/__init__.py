"""Everything that leans on JAX's inner workings: pytrees, tracing, devices and programs."""
