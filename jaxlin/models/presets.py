"""The functions that build linear models."""

from collections.abc import Callable
from typing import Any

from jax import Array

from jaxlin import losses, penalties
from jaxlin.data.target import Target
from jaxlin.models.dispersion import Dispersed
from jaxlin.models.linear import LinearModel


def linear_model(
    loss: Callable[..., Array],
    penalty: Callable[[Array], Array] | None = None,
    target: str | None = None,
    link: Callable[[Array], Array] | None = None,
    intercept: bool = True,
    *,
    n_classes: int | None = None,
    class_weight: Any = None,
) -> LinearModel:
    """Minimises `sum(weights * loss(X @ w + b, y)) / sum(weights) + penalty(w)`.

    With `extras={"offset": ...}`, `fit` adds that to the scores.

    Args:
        loss: `loss(scores, y, **extras)`, one value a row, each from that row alone.
        penalty: `penalty(w)`, one number. The intercept is never penalised.
        target: how `y` reaches the loss: `"real"` (as it is), `"sign"` (-1/+1), `"binary"` (0/1) or
            `"class"` (an index, with K scores a row). By default `"real"`, or what a loss from
            `jaxlin.losses` declares.
        link: maps scores to predictions or, for a classifier, to probabilities.
        intercept: whether to fit `b`.
        n_classes: the number of classes, for traced labels or when a class may be absent.
        class_weight: `"balanced"`, a dict from label to weight, or an array in class order.

    Returns:
        The model, whose parameters are a `Linear`.

    Example:
        >>> quartic = jl.linear_model(lambda scores, y: (scores - y) ** 4)
        >>> params = jl.Linear(w=np.array([2.0]), b=np.array(0.0))
        >>> print(quartic(params, [[0], [1]], [0, 4]))
        8.0
    """
    kind = target or losses.declared(loss).target
    meaning = Target.of(kind, n_classes, class_weight)
    estimates = isinstance(loss, losses.negative_binomial) and loss.dispersion is None
    return (Dispersed if estimates else LinearModel)(loss, penalty, link, intercept, target=meaning)


def _penalty(l1: Any, l2: Any) -> penalties.Penalty | None:
    if l1 is None:
        return None if l2 is None else penalties.l2(l2)
    return penalties.l1(l1) if l2 is None else penalties.l1(l1) + penalties.l2(l2)


def least_squares(*, l1: Any = None, l2: Any = None, intercept: bool = True) -> LinearModel:
    """Minimises the mean of `(y - X @ w - b)**2 / 2`, for `y` of shape (n,) or (n, targets).

    Args:
        l1: adds `l1 * sum(abs(w))`. It is one number, or one a feature.
        l2: adds `l2 / 2 * |w|**2`. It is one number, or one a feature.
        intercept: whether to fit `b`, which is never penalised.

    Returns:
        The model, whose parameters are a `Linear`.

    Example:
        >>> w, b = jl.fit(jl.least_squares(), [[0], [1], [2], [3]], [1, 3, 5, 7]).params
        >>> print(w.round(2), b.round(2))
        [2.] 1.0
    """
    return linear_model(losses.squared(), _penalty(l1, l2), intercept=intercept)


def lasso(l1: Any, *, intercept: bool = True) -> LinearModel:
    """Minimises `mean((y - X @ w - b)**2) / 2 + l1 * sum(abs(w))`.

    Args:
        l1: one number, or one a feature. It is scikit-learn's `alpha`.
        intercept: whether to fit `b`, which is never penalised.

    Returns:
        The model, whose parameters are a `Linear` with exact zeros.

    Example:
        >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
        >>> print(*(jl.fit(jl.lasso(l1), X, y).params.w.round(2) for l1 in (1.25, 3)))
        [1.] [0.]
    """
    return least_squares(l1=l1, intercept=intercept)


def ridge(l2: Any, *, intercept: bool = True) -> LinearModel:
    """Minimises `mean((y - X @ w - b)**2) / 2 + l2 / 2 * |w|**2`.

    Args:
        l2: one number, or one a feature. scikit-learn's `alpha` is `n * l2`.
        intercept: whether to fit `b`, which is never penalised.

    Returns:
        The model, whose parameters are a `Linear`.

    Example:
        >>> jl.fit(jl.ridge(1.25), [[0], [1], [2], [3]], [1, 3, 5, 7]).params.w.round(2)
        array([1.])
    """
    return least_squares(l2=l2, intercept=intercept)


def logistic(
    *,
    l1: Any = None,
    l2: Any = None,
    intercept: bool = True,
    n_classes: int | None = None,
    class_weight: Any = None,
) -> LinearModel:
    """Minimises the mean cross-entropy: logistic for two classes, and softmax for more.

    There is no penalty unless `l1` or `l2` is given.

    Args:
        l1: adds `l1 * sum(abs(w))`.
        l2: adds `l2 / 2 * |w|**2`. scikit-learn's `C` is `1 / (n * l2)`.
        intercept: whether to fit `b`, which is never penalised.
        n_classes: the number of classes, for traced labels or when a class may be absent.
        class_weight: `"balanced"`, a dict from label to weight, or an array in class order.

    Returns:
        The model, whose parameters are a `Linear`.

    Example:
        >>> fit = jl.fit(jl.logistic(l2=0.1), [[0], [1], [2], [3]], ["no", "no", "yes", "yes"])
        >>> print(fit.predict([[5]]), fit.predict_proba([[1.5]]).round(2))
        ['yes'] [[0.5 0.5]]
    """
    target = Target.of("logit", n_classes, class_weight)
    return LinearModel(losses.cross_entropy(), _penalty(l1, l2), None, intercept, target=target)
