"""Linear models: a per-row loss of `X @ w + b`, plus a penalty on `w`."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlin import losses, penalties
from jaxlin._jax.functions import interface, is_users, taken
from jaxlin._jax.module import part, shown_value, static
from jaxlin._jax.tracing import PyTree, array_module
from jaxlin.batch.executor import Footprint
from jaxlin.data.blocks import rows_at_once
from jaxlin.data.coded import Coded
from jaxlin.data.dataset import Data
from jaxlin.data.offsets import OFFSET
from jaxlin.data.products import matmul
from jaxlin.data.sparse import is_sparse
from jaxlin.interfaces.batchable import Batchable, Trials, with_strengths
from jaxlin.interfaces.component import Layout, Traits, prepared
from jaxlin.interfaces.model import Model, solved
from jaxlin.interfaces.outline import Outline
from jaxlin.interfaces.predictor import Predictor, Scorer
from jaxlin.interfaces.trainable import Driver, on_the_host
from jaxlin.interfaces.validity import validated
from jaxlin.light.columns import MOST_GRAM_COLUMNS
from jaxlin.light.least_squares import least_squares as light_least_squares
from jaxlin.light.outcome import require
from jaxlin.light.proximal_newton import Net
from jaxlin.light.screening import Screening
from jaxlin.light.smooth import smooth
from jaxlin.linalg.design import Design, Linear
from jaxlin.problems.base import Problem
from jaxlin.problems.gram import GramProblem
from jaxlin.problems.linear import LinearProblem
from jaxlin.problems.linear_objective import MOST_SPARSE_GRAM_COLUMNS, hessian_is_cheap, total_loss
from jaxlin.problems.non_smooth import NonSmoothSum, prox_faults
from jaxlin.problems.proximal import LinearProximal
from jaxlin.problems.solution import Options, Solution
from jaxlin.problems.sparse_pieces import SparsePieces
from jaxlin.solvers.proximal import proximal

_PRESETS: dict[Any, str] = {
    (losses.squared, "real"): "least_squares",
    (losses.cross_entropy, "logit"): "logistic",
}
_PROBE_ROWS = 16
_MOST_GRAM_FEATURES = 2048
_MOST_LIGHT_ENTRIES = 2**20
"""Past so many entries in its matrices, a fit takes longer than compiling it does."""
_LEAST_PATH_ENTRIES = 2**19
"""On less data, the Python of each light fit takes longer than a compiled fit does."""
_NET = penalties.l1, penalties.l2
_COUPLED_ROWS = (
    "the loss of a row depends on other rows, which linear_model does not allow: "
    "fit a bare function loss(params, X, y) instead"
)


class LinearModel(Model, Batchable):
    loss: Callable[..., Array] = part()
    penalty: Callable[[Array], Array] | None = part(default=None)
    inverse_link: Callable[[Array], Array] | None = part(default=None)
    intercept: bool = static(default=True)
    has_offset: bool = static(default=False, kw_only=True)
    has_size: bool = static(default=False, kw_only=True)
    """Whether it was bound to data with an exposure or trials."""

    shares_rows = takes_sparse = takes_coded = True
    _problem_type: ClassVar[type[LinearProblem]] = LinearProblem

    @property
    def traits(self) -> Traits:
        return Traits(
            takes=lambda extra: interface(self.loss).takes(extra),
            many_targets=not losses.has_pieces(self.loss),
            loss=self.loss,
            # A user's loss may have several minima, among which a warm start would choose.
            strengths=() if is_users(self.loss) else ("penalty",),
            moments_suffice=losses.declared(self.loss).is_squared and self.target.kind == "real",
            # A loss that has the keyword deals with the offset itself.
            takes_offset=not is_users(self.loss) or not interface(self.loss).takes("offset"),
            has_offset=self.has_offset,
            takes_soft_labels=type(self.loss) is losses.cross_entropy
            and self.target.has_classes
            and not self.target.is_weighted,
        )

    def zeros(self, data: Data) -> Linear:
        shape, dtype = self.target.score_shape(data.y), data.X.dtype
        return Linear(jnp.zeros((data.X.shape[1], *shape), dtype), jnp.zeros(shape, dtype))

    def _count_classes(self, params: Linear) -> int:
        return params.w.shape[1] if params.w.ndim > 1 else 2

    def decision_function(self, params: Linear, X: Array) -> Array:
        scores, xp = matmul(X, params.w), array_module(X, *params)
        return scores + xp.asarray(params.b)[None] if self.intercept else scores

    def link(self, scores: Array) -> Array:
        link = self.inverse_link or getattr(self.loss, "link", None)
        if link is None:
            return super().link(scores)
        linked = link(scores)
        if linked.ndim > scores.ndim and not self.target.has_classes:
            return linked[:, 1]
        one_sided = self.target.has_classes and linked.ndim == 1
        return array_module(linked).stack([1 - linked, linked], 1) if one_sided else linked

    def _mass(self, data: Data) -> Array:
        return data.counts / data.counts.sum()

    def objective(self, params: Linear, data: Data) -> Array:
        scores = self.decision_function(params, data.X)
        misfit = total_loss(self.loss, scores, data, self._mass(data))
        return misfit if self.penalty is None else misfit + self.penalty(params.w)

    def validation_loss(self, data: Data, params: Linear) -> Array:
        scores = self.decision_function(params, data.X)
        return total_loss(self.loss, scores, data, data.counts / data.counts.sum())

    def layout(self, X: Any, options: Options) -> Layout:
        return Layout.CENTRED if self.intercept else Layout.PADDED

    @property
    def _is_convex(self) -> bool:
        """And smooth, as far as is known before a fit."""
        is_convex = self.target.has_classes or not losses.declared(self.loss).is_robust
        return is_convex and not losses.has_pieces(self.loss)

    def _screens(self, data: Data, options: Options) -> bool:
        """Whether its light fit goes by working sets of the columns."""
        (n, d), kinds = data.X.shape, {type(term) for term in penalties.terms(self.penalty)}
        if data.soft_labels is not None:
            return False
        if not self._is_convex or self.target.score_shape(data.y) or not kinds <= {*_NET}:
            return False
        side = min(d, MOST_GRAM_COLUMNS // 2 if is_sparse(data.X) else 2 * n)
        if is_sparse(data.X):
            suits = penalties.l1 in kinds or isinstance(data.X, Coded)
        else:
            by_moments = self.traits.moments_suffice and d < min(n, _MOST_GRAM_FEATURES)
            suits = penalties.l1 in kinds and not by_moments and side <= MOST_GRAM_COLUMNS
        return suits and 40 * side**2 <= options.memory

    def has_light_path(self, data: Data, options: Options) -> bool:
        is_large = is_sparse(data.X) or data.X.size >= _LEAST_PATH_ENTRIES
        return is_large and self._screens(data, options)

    def has_light_fit(self, data: Data, options: Options) -> bool:
        if (
            (screens := self._screens(data, options))
            or is_sparse(data.X)
            or data.soft_labels is not None
        ):
            return screens
        (n, d), loss = data.X.shape, losses.declared(self.loss)
        kinds = {type(term) for term in penalties.terms(self.penalty)}
        scores = math.prod(self.target.score_shape(data.y))
        if self.traits.moments_suffice:
            side = d if penalties.l1 in kinds else min(n, d)
            is_lasso = scores == 1 and d < min(n, _MOST_GRAM_FEATURES)
            suits = kinds <= ({*_NET} if is_lasso else {penalties.l2})
            return suits and 64 * side**2 <= options.memory
        is_softmax = loss.is_log_odds and self.target.has_classes
        suits = self._is_convex and kinds <= {penalties.l2}
        suits &= is_softmax or not self.target.score_shape(data.y)
        entries = scores * (d + 1) ** 2
        return suits and d < n and entries <= min(_MOST_LIGHT_ENTRIES, options.memory // 64)

    def net(self, features: int) -> Net:
        """The concrete strengths of the L1 and L2 terms."""
        return Net(*(penalties.strengths(self.penalty, kind, features) for kind in _NET))

    def screening(self, data: Data, options: Options, start: Linear | None = None) -> Screening:
        data = data.less_offset() if self.traits.moments_suffice else self.target.encoded(data)
        return Screening(data, self.intercept, self.loss, start, options)

    def light_fit(self, data: Data, options: Options, start: Linear | None) -> Solution:
        net = self.net(data.X.shape[1])
        if self._screens(data, options):
            return self.screening(data, options, start).solutions([net])[0]
        if self.traits.moments_suffice:
            return light_least_squares(data.less_offset(), self.intercept, *net, options)
        data, shape = self.target.encoded(data), self.target.score_shape(data.y)
        return smooth(data, self.intercept, self.loss, shape, net.l2, start, options)

    def light_trials(self, data: Data, options: Options, driver: Driver) -> Trials:
        if not self.has_light_path(data, options):
            return super().light_trials(data, options, driver)
        with np.errstate(all="ignore"):
            model, rows, _ = on_the_host(self, data, None)
            screening = model.screening(rows, options)

        @np.errstate(all="ignore")
        def run(strengths: PyTree, start: PyTree) -> tuple[Solution, Predictor]:
            own = with_strengths(self, strengths)
            solution = screening.solutions([own.net(data.X.shape[1])])[0]
            require(options.max_steps is None or solution.steps <= options.max_steps)
            return solution, Scorer(own, solution.params)

        return Trials(run, None, data.X)

    def reusable(
        self, raw: Data, options: Options
    ) -> tuple[LinearProblem, Callable[..., Solution]]:
        """The problem, and `solve(model, start)` for this model under any penalty."""
        model, data = lax.stop_gradient((self, raw.replace(idle=None)))
        data, valid = validated(model.replace(penalty=None), data)
        data = prepared(model, data)
        problem = model.for_reuse(model._reduced(data, model.zeros(data), options)).sharing_gram()

        def solve(live: LinearModel, start: Linear) -> Solution:
            own = problem.penalised(*lax.stop_gradient((live.penalty, start)))
            return solved(
                live, raw, for_its_solver(own, options), options, valid & live.in_range(), None
            )

        return problem, solve

    def trials(self, data: Data, X: Any, options: Options, count: int) -> Trials:
        if count == 1 or "penalty" not in self.traits.strengths or options.solver is not None:
            return super().trials(data, X, options, count)
        solve = self.reusable(data, options)[1]

        def run(strengths: PyTree, start: Linear) -> tuple[Solution, Predictor]:
            solution = solve(with_strengths(self, strengths), start)
            return solution, self.predictor(solution, data, options)

        return Trials(run, self.zeros(data), data.X if X is None else X)

    def faults(self, data: Data) -> dict[str, Array]:
        non_smooth = NonSmoothSum.of(penalties.split_terms(self.penalty))
        found = prox_faults(non_smooth, self.zeros(data).w)
        return found | {_COUPLED_ROWS: _couples_rows(self, data)} if is_users(self.loss) else found

    def bind(self, outline: Outline) -> Self:
        self.require_room(outline)
        if self.has_offset and OFFSET not in outline.extras:
            raise ValueError("the model was fitted with an offset, and these rows lack one")
        seen = {"has_offset": OFFSET, "has_size": losses.declared(self.loss).size_extra}
        return super().bind(outline).replace(**{k: v in outline.extras for k, v in seen.items()})

    def require_room(self, outline: Outline) -> None:
        if self.target.kind in ("class", "logit") and (classes := len(outline.classes)) > 2:
            outline.require(
                f"scores for {outline.rows:,} rows and {classes:,} classes",
                classes * (8 * outline.rows + 16 * outline.features),
                "check that y holds labels, and merge the rare ones",
            )

    def primal(
        self, data: Data, start: Linear, options: Options, design: Design | None = None
    ) -> LinearProblem:
        """The problem over the weights, with no shortcut."""
        design, mass = design or Design.of(data, self.intercept), self._mass(data)
        parts = self.loss, self.penalty, start, self.target.has_classes
        return self._problem_type(design, data, mass, *parts, options.memory)

    def problem(self, data: Data, start: Linear, options: Options) -> Any:
        return for_its_solver(self._reduced(data, start, options), options)

    def _reduced(self, data: Data, start: Linear, options: Options) -> LinearProblem:
        """In fewer features or rows, where that leaves the solution as it is."""
        problem, (n, d) = self.primal(data, start, options), data.X.shape
        if options.is_descent or options.for_derivatives:
            return problem
        factorises = problem.is_least_squares or problem.piecewise
        factorises |= hessian_is_cheap(n, (n + 1) * jnp.size(start.b))
        if d > n and problem.is_uniform and factorises and not problem.design.is_sparse:
            square = problem.design.in_row_space().about_mean(data.counts)
            return self.primal(data, start, options, square)
        return self.for_reuse(problem) if problem.non_smooth else problem

    def for_reuse(self, problem: LinearProblem) -> LinearProblem:
        """The problem in the form that suits many steps or many penalties."""
        rows, columns = problem.design.shape
        is_coupled = problem.non_smooth is not None and problem.non_smooth.is_coupled
        simple = losses.declared(self.loss).is_squared and (problem.start.ndim == 1 or is_coupled)
        small = problem.gram_fits and columns <= min(rows + 1, _MOST_GRAM_FEATURES)
        return GramProblem(problem) if simple and small and not problem.is_quadratic else problem

    def footprint(self, rows: int, data: Data) -> Footprint:
        d = data.X.shape[1] + 1
        if is_sparse(data.X):
            square = 4 * d**2 * (d <= MOST_SPARSE_GRAM_COLUMNS)
            numbers = 24 * rows + 24 * d + data.X.size // 2 + square
            return Footprint(numbers * data.X.dtype.itemsize)
        own_rows = (
            3 * rows if rows < len(data) or d > rows else 2 * min(rows, rows_at_once(4096, d))
        )
        return Footprint(data.X.dtype.itemsize * (24 * rows + own_rows * d + 4 * min(d, rows) ** 2))

    def __repr__(self) -> str:
        terms = {type(t).__name__: t for t in penalties.terms(self.penalty)}
        preset = _PRESETS.get((type(self.loss), self.target.kind))
        are_distinct = len(terms) == len(penalties.terms(self.penalty))
        plain = self.intercept and not self.inverse_link and are_distinct
        if preset and plain and set(terms) <= {"l1", "l2"}:
            return (
                f"{preset}({', '.join(f'{k}={shown_value(t.strength)}' for k, t in terms.items())})"
            )
        parts = {"penalty": self.penalty, "link": self.inverse_link}
        shown = "".join(f", {name}={value}" for name, value in parts.items() if value is not None)
        return f"linear_model({self.loss!r}{shown}{'' if self.intercept else ', intercept=False'})"


def for_its_solver(problem: LinearProblem, options: Options) -> Problem:
    if problem.non_smooth is None:
        return problem
    if problem.non_smooth.is_coupled or isinstance(options.solver, proximal):
        return LinearProximal(problem)
    return (
        SparsePieces(problem) if SparsePieces.suits(problem) and not options.is_descent else problem
    )


def _couples_rows(model: LinearModel, data: Data) -> Array:
    """Whether changing half of some rows changes the losses of the other half."""
    some = data.take(jnp.linspace(0, len(data) - 1, _PROBE_ROWS).astype(jnp.int32))
    some = model.target.encoded(some)
    shape = (_PROBE_ROWS, *model.target.score_shape(data.y))
    scores = 0.5 + jnp.cos(jnp.arange(1, jnp.zeros(shape).size + 1, dtype=data.X.dtype)) / 3
    scores = scores.reshape(shape)
    total_loss(model.loss, scores, some, some.counts)
    rows = jnp.arange(_PROBE_ROWS) // 2 * 2
    changed = some.take(rows)
    before = model.loss(scores, some.y, **taken(model.loss, some.extras))[::2]
    after = model.loss(scores[rows], changed.y, **taken(model.loss, changed.extras))[::2]
    return (jnp.abs(after - before) > 1e-4 * (1 + jnp.abs(before))).any()
