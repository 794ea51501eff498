"""Finding flipped labels from the gradient of a validation loss with respect to row weights."""

import jax
import numpy as np
from sklearn.datasets import load_digits

import jaxlin as jl

generator = np.random.default_rng(0)
X, digits = load_digits(return_X_y=True)
order = generator.permutation(len(X))
X, digits = X[order] / 16, digits[order]
train, checked = slice(1200), slice(1200, 1400)

# Odd against even, with a systematic mistake: most of the 7s in training are marked even.
odd = digits % 2
flipped = (digits[train] == 7) & (generator.random(1200) < 0.7)
labels = odd[train] ^ flipped
model = jl.logistic(l2=1e-3)


def validation_loss(weights):
    scores = jl.fit(model, X[train], labels, weights=weights).decision_function(X[checked])
    return jl.losses.cross_entropy()(scores, odd[checked]).mean()


def share_flipped(suspicion):
    return flipped[np.argsort(-suspicion)[: flipped.sum()]].mean()


# The plain way suspects the rows that fit worst, but the model has learnt the mistake.
scores = jl.fit(model, X[train], labels).decision_function(X[train])
plain = share_flipped(jl.losses.cross_entropy()(scores, labels))
harm = jax.grad(validation_loss)(np.ones(1200))
print(f"{flipped.sum()} of 1200 labels are flipped; that many rows are picked as suspects")
print(
    f"share of suspects that are flipped: plain {plain:.3f}, by gradient {share_flipped(harm):.3f}"
)
