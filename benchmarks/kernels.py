"""The further kernel machines, all RBF with `gamma = 1 / features`, in the form of `tasks`."""

import numpy as np

from benchmarks.tasks import KernelSVM, indices, installed, ours, peer, rbf_norm


def rbf(jl, X):
    return jl.kernels.rbf(1 / X.shape[1])


def coefficients(estimator):
    beta = np.zeros(estimator.shape_fit_[0])
    beta[estimator.support_] = estimator.dual_coef_[0]
    return beta


def libsvm_peers(name, **settings):
    settings |= {"read": coefficients, "gamma": "auto", "cache_size": 1024}
    libraries = ("sklearn", "sklearnex") if name != "OneClassSVM" else ("sklearn",)
    return {library: peer(f"{library}.svm.{name}", **settings) for library in libraries}


def alpha(fit):
    return fit.params.alpha.astype(float)


class SVR:
    def contenders(self):
        return installed(
            {
                "jaxlin": ours(lambda jl, X, y: jl.kernel_svr(rbf(jl, X)), alpha),
                **libsvm_peers("SVR"),
            }
        )

    def objective(self, beta, X, y):
        return rbf_norm(X, beta) / 2 - y @ beta + 0.1 * abs(beta).sum()


class OneClass:
    def contenders(self):
        jaxlin = ours(lambda jl, X, y: jl.one_class_svm(rbf(jl, X), 0.1), alpha)
        return {"jaxlin": jaxlin, **libsvm_peers("OneClassSVM", nu=0.1)}

    def objective(self, beta, X, y):
        return rbf_norm(X, beta) / 2


class KernelRidge:
    """The objective is the dual's. scikit-learn fits no intercept, so its own is a little lower."""

    def contenders(self):
        return {
            "jaxlin": ours(lambda jl, X, y: jl.kernel_ridge(rbf(jl, X), 1 / len(X)), alpha),
            "sklearn": peer(
                "sklearn.kernel_ridge.KernelRidge", lambda fit: fit.dual_coef_, kernel="rbf"
            ),
        }

    def objective(self, beta, X, y):
        return (rbf_norm(X, beta) + beta @ beta) / 2 - y @ beta


class CostPath:
    """The objective is that of the last fit."""

    costs = np.geomspace(1, 10, 12)

    def contenders(self):
        def path(warm):
            def prepare(X, y, **_):
                import jaxlin as jl

                def call():
                    params = None
                    for C in self.costs:
                        params = jl.fit(
                            jl.kernel_svm(rbf(jl, X), C), X, y, init=params if warm else None
                        ).params
                    return params.alpha[None]

                return call, np.asarray

            return prepare

        return {"jaxlin with init": path(True), "separate fits": path(False)}

    def objective(self, answer, **arrays):
        return KernelSVM().objective(answer, **arrays)


class Calibrated:
    """The objective is the log loss on the training rows."""

    def contenders(self):
        def probabilities(prepare):
            return lambda X, y: (prepare(X, y)[0], lambda fit: fit.predict_proba(X))

        found = {"jaxlin": ours(lambda jl, X, y: jl.calibrated(jl.kernel_svm(rbf(jl, X))))}
        for library in ("sklearn", "sklearnex"):
            found[library] = peer(
                f"{library}.svm.SVC", gamma="auto", probability=True, random_state=0
            )
        return installed({name: probabilities(prepare) for name, prepare in found.items()})

    def objective(self, answer, X, y):
        return -np.log(answer[np.arange(len(y)), indices(y)]).mean()


class Nystroem:
    """300 features, then logistic regression. The objective is the training error rate."""

    def contenders(self):
        return {"jaxlin": self.ours, "sklearn": self.sklearn}

    def ours(self, X, y):
        import jaxlin as jl

        def call():
            features = jl.fit(jl.nystroem(rbf(jl, X), 300), X).transform(X)
            return jl.fit(jl.logistic(l2=1 / len(X)), features, y).predict(features)

        return call, np.asarray

    def sklearn(self, X, y):
        from sklearn.kernel_approximation import Nystroem
        from sklearn.linear_model import LogisticRegression

        def call():
            features = Nystroem(n_components=300, random_state=0).fit_transform(X)
            return LogisticRegression(max_iter=1000).fit(features, y).predict(features)

        return call, np.asarray

    def objective(self, answer, X, y):
        return np.mean(answer != y)
