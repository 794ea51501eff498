"""Ordinal regression as a bare function, beside statsmodels' (pip install statsmodels).

Its slopes are kept non-negative, exactly, and its thresholds are free.
"""

import jax
import jax.numpy as jnp
import numpy as np
from statsmodels.miscmodels.ordinal_model import OrderedModel

import jaxlin as jl

random = np.random.default_rng(0)
X = random.normal(size=(1000, 4))
grade = np.searchsorted([-1, 0.5, 2], X @ [1, 0.5, -0.4, 0.8] + random.logistic(size=1000))


def proportional_odds(params, X, grade):
    cuts = jnp.cumsum(jnp.concatenate([params["first"][None], jnp.exp(params["log gaps"])]))
    at_most = jax.nn.sigmoid(cuts[None] - (X @ params["w"])[:, None])
    chances = jnp.diff(at_most, prepend=0.0, append=1.0)
    return -jnp.log(jnp.take_along_axis(chances, grade[:, None], 1)).mean()


model = jl.penalised(proportional_odds, {"w": jl.penalties.non_negative()})
fit = jl.fit(model, X, grade, init={"w": np.zeros(4), "first": 0.0, "log gaps": np.zeros(2)})

# The weights that are not 0 are those of a fit to their columns alone.
kept, peer = fit.params["w"] > 0, np.zeros(4)
peer[kept] = OrderedModel(grade, X[:, kept], distr="logit").fit(method="newton", disp=0).params[:-3]
print("jaxlin     ", *(f"{w:7.4f}" for w in fit.params["w"]))
print("statsmodels", *(f"{w:7.4f}" for w in peer))
