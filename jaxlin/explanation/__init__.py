"""What a fit means: coefficient tables, collinearity and risk scores."""
