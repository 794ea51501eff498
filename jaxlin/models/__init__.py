"""The models. Each poses one problem."""
