"""Pytrees, and the forms that rows take on their way from the user to a product."""
