"""The scikit-learn estimators beside the same fits through `jl.fit`, and a search with them."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from benchmarks.tasks import ours, peer

FOLDS, EPOCHS = 5, 5


def error(predictions, y):
    return np.mean((predictions - y) ** 2 if y.dtype.kind == "f" else predictions != y)


def predicting(prepare_training):
    """The answer is what the fit predicts for its own rows."""

    def prepare(X, y, **_):
        return prepare_training(X, y)[0], lambda fitted: np.asarray(fitted.predict(X))

    return prepare


@dataclass
class Overhead:
    """An estimator, and the model that it stands for. The objective is the training error."""

    name: str
    build: Callable
    settings: dict = field(default_factory=dict)

    def direct(self):
        return ours(self.build)

    def contenders(self):
        estimator = peer(f"jaxlin.sklearn.{self.name}", **self.settings)
        return {"jaxlin.sklearn": predicting(estimator), "jl.fit": predicting(self.direct())}

    def objective(self, answer, y, **_):
        return error(answer, y)


class Procedure(Overhead):
    """`build(jl, X, y)` makes all the calls, and returns the last fit."""

    def direct(self):
        def prepare(X, y):
            import jaxlin as jl

            return lambda: self.build(jl, X, y), None

        return prepare


@dataclass
class Wrapped(Overhead):
    def contenders(self):
        def prepare(X, y):
            import jaxlin as jl
            from jaxlin import sklearn

            return lambda: getattr(sklearn, self.name)(self.build(jl, X, y)).fit(X, y), None

        return {"jaxlin.sklearn": predicting(prepare), "jl.fit": predicting(self.direct())}


class GridSearch:
    """The objective is the best cross-validated error rate. The first call includes compiling."""

    def contenders(self):
        def searching(module):
            def prepare(X, y, **_):
                from importlib import import_module

                from sklearn.model_selection import GridSearchCV

                grid = {"C": [0.1, 1, 10, 100], "gamma": [0.001, 0.01, 0.1]}
                search = GridSearchCV(import_module(module).SVC(), grid, cv=FOLDS)
                return lambda: search.fit(X, y), lambda fitted: fitted.best_score_

            return prepare

        return {
            "jaxlin.sklearn": searching("jaxlin.sklearn"),
            "sklearn libsvm": searching("sklearn.svm"),
        }

    def objective(self, answer, **_):
        return 1 - answer


def ridge_by_leave_one_out(jl, X, y):
    best = jl.ridge_loo(X, y, np.array([0.1, 1, 10]) / len(X)).best
    return jl.fit(jl.ridge(best), X, y)


def by_grid(build, strengths):
    def search(jl, X, y):
        grid, folds = {"a": strengths(X)}, np.arange(len(X)) * FOLDS // len(X)
        return jl.grid_search(lambda a: build(jl, a), X, y, grid, folds, progress=False).best

    return search


def by_epochs(build):
    def learn(jl, X, y):
        import jax

        fit = build(jl, jl.penalties.l2(1e-4))
        for epoch in range(EPOCHS):
            fit = jl.partial_fit(fit, X, y, key=jax.random.key(epoch))
        return fit

    return learn


def jobs(Job, dataset, synthetic):
    values, labels, spam = dataset("california"), dataset("credit_default"), dataset("spam")
    alphas = np.geomspace(1, 1e-3, 100)

    def rbf(jl, X):
        return jl.kernels.rbf(1 / X.shape[1])

    def ridge(jl, X, y):
        return jl.ridge(1 / len(X))

    def logistic(jl, X, y):
        return jl.logistic(l2=1 / len(X))

    def squared_hinge(jl, X, y):
        return jl.linear_model(jl.losses.squared_hinge(), jl.penalties.l2(1 / len(X)))

    lasso_search = by_grid(lambda jl, a: jl.lasso(a), lambda X: alphas)
    net_search = by_grid(lambda jl, a: jl.least_squares(l1=a / 2, l2=a / 2), lambda X: alphas)
    logistic_search = by_grid(
        lambda jl, a: jl.logistic(l2=a), lambda X: np.logspace(4, -4, 10) / len(X)
    )
    epochs = {"max_iter": EPOCHS, "tol": None, "random_state": 0}
    online_hinge = by_epochs(lambda jl, penalty: jl.linear_model(jl.losses.hinge(), penalty))
    online_squares = by_epochs(lambda jl, penalty: jl.linear_model(jl.losses.squared(), penalty))
    tasks = {
        "california": (
            values,
            Overhead("LinearRegression", lambda jl, X, y: jl.least_squares()),
            Overhead("Ridge", ridge),
            Overhead("Lasso", lambda jl, X, y: jl.lasso(0.01), {"alpha": 0.01}),
            Overhead(
                "ElasticNet", lambda jl, X, y: jl.least_squares(l1=0.01, l2=0.01), {"alpha": 0.02}
            ),
            Overhead("SVR", lambda jl, X, y: jl.kernel_svr(rbf(jl, X)), {"gamma": "auto"}),
            Procedure("RidgeCV", ridge_by_leave_one_out),
            Procedure("LassoCV", lasso_search, {"alphas": alphas}),
            Procedure("ElasticNetCV", net_search, {"alphas": alphas}),
            Procedure("SGDRegressor", online_squares, epochs),
            Wrapped("Regressor", ridge),
        ),
        "credit_default": (
            labels,
            Overhead("LogisticRegression", logistic),
            Overhead("LinearSVC", squared_hinge),
            Overhead("LinearDiscriminantAnalysis", lambda jl, X, y: jl.lda()),
            Procedure("LogisticRegressionCV", logistic_search),
            Procedure("SGDClassifier", online_hinge, epochs),
            Wrapped("Classifier", logistic),
        ),
        "spam": (
            spam,
            Overhead("SVC", lambda jl, X, y: jl.kernel_svm(rbf(jl, X)), {"gamma": "auto"}),
        ),
    }
    return {
        **{
            f"estimator {task.name}, {name}": Job(task, load)
            for name, (load, *each) in tasks.items()
            for task in each
        },
        "estimator Ridge, 200 x 10": Job(Overhead("Ridge", ridge), synthetic(200, 10), False),
        "estimator SVC in GridSearchCV, spam": Job(GridSearch(), spam),
        "estimator SVC in GridSearchCV, spam, float64": Job(GridSearch(), spam, dtype="float64"),
    }
