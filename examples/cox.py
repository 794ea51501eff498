"""A Cox model with L1, as a bare function, beside statsmodels' (pip install statsmodels)."""

import jax
import jax.numpy as jnp
import numpy as np
from statsmodels.duration.hazard_regression import PHReg

import jaxlin as jl

random = np.random.default_rng(0)
X = random.normal(size=(400, 8))
death, censoring = (
    random.exponential(np.exp(-X[:, :3] @ [1, -0.7, 0.4])),
    random.exponential(2, 400),
)
time, died = np.minimum(death, censoring), death < censoring


def partial_likelihood(params, X, died):
    """For rows from the last time to the first, so that those still at risk come before each."""
    scores = X @ params["w"]
    return jnp.mean(died * (jax.lax.cumlogsumexp(scores) - scores))


order, model = np.argsort(-time), jl.penalised(partial_likelihood, {"w": jl.penalties.l1(0.06)})
fit = jl.fit(model, X[order], died[order].astype(float), init={"w": np.zeros(8)})
peer = PHReg(time, X, died).fit_regularized(alpha=0.06, L1_wt=1.0)
print("jaxlin     ", *(f"{w:7.4f}" for w in fit.params["w"]))
print("statsmodels", *(f"{w:7.4f}" for w in peer.params))
