"""Penalties: `penalty(w)` gives one number, for weights in the user's units.

Any smooth function of that form is a penalty. The ones here add with `+`, to each other and to
functions, and scale with `*`. The intercept is never penalised.
"""

from jaxlin.penalties.base import NonSmooth, Penalty
from jaxlin.penalties.base import Scaled as Scaled
from jaxlin.penalties.base import ScaledNonSmooth as ScaledNonSmooth
from jaxlin.penalties.base import Sum as Sum
from jaxlin.penalties.base import terms as terms
from jaxlin.penalties.concave import mcp
from jaxlin.penalties.concave import split_terms as split_terms
from jaxlin.penalties.coupled import nuclear, simplex, slope, total_variation
from jaxlin.penalties.groups import GroupLasso as GroupLasso
from jaxlin.penalties.groups import group_lasso
from jaxlin.penalties.separable import bounds, elastic_net, l1, l2, non_negative
from jaxlin.penalties.separable import ridge_strengths as ridge_strengths
from jaxlin.penalties.separable import strengths as strengths

__all__ = [
    "NonSmooth",
    "Penalty",
    "bounds",
    "elastic_net",
    "group_lasso",
    "l1",
    "l2",
    "mcp",
    "non_negative",
    "nuclear",
    "simplex",
    "slope",
    "total_variation",
]
