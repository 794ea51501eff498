"""Design matrices, Gram matrices and factorisations."""
