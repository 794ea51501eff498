"""Losses: `loss(scores, y)` gives one value a row, unreduced.

Any function of that form is a loss. The ones here also declare structure that picks a solver,
and the `target` and `link` that `linear_model` uses when it is given none.
"""

from jaxlin.losses.base import Loss, PiecewiseLinear
from jaxlin.losses.base import declared as declared
from jaxlin.losses.base import has_pieces as has_pieces
from jaxlin.losses.classification import cross_entropy, hinge, squared_hinge
from jaxlin.losses.families import binomial, gamma, negative_binomial, poisson, tweedie
from jaxlin.losses.residuals import epsilon_insensitive, huber, quantile, squared

__all__ = [
    "Loss",
    "PiecewiseLinear",
    "binomial",
    "cross_entropy",
    "epsilon_insensitive",
    "gamma",
    "hinge",
    "huber",
    "negative_binomial",
    "poisson",
    "quantile",
    "squared",
    "squared_hinge",
    "tweedie",
]
