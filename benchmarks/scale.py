"""Sparse data and streams, in the form that `tasks` sets out."""

import numpy as np
import scipy.sparse

from benchmarks.tasks import Logistic, indices, installed, linear_scores, ours, peer


def tf_idf(label=lambda y: y):
    def load(folder):
        from sklearn.feature_extraction.text import TfidfTransformer

        X = TfidfTransformer().fit_transform(scipy.sparse.load_npz(folder / "news20.npz"))
        return {"X": X.tocsr(), "y": label(indices(np.load(folder / "news20.npz")["y"]))}

    return load


class SparseSoftmax(Logistic):
    def contenders(self):
        saga = peer("sklearn.linear_model.LogisticRegression", solver="saga")
        return super().contenders() | {"sklearn saga": saga}


class OneVsRestSVM:
    def contenders(self):
        return {
            "jaxlin": ours(
                lambda jl, X, y: jl.one_vs_rest(jl.linear_svm()),
                lambda fit: (fit.params.w.T, fit.params.b),
            ),
            "sklearn liblinear": peer("sklearn.svm.LinearSVC", loss="hinge"),
        }

    def objective(self, answer, X, y):
        scores, penalty = linear_scores(answer, X)
        return (
            np.maximum(0, 1 - np.where(y[:, None] == np.unique(y), scores, -scores)).sum() + penalty
        )


class SparseLasso:
    l1 = 1e-4

    def contenders(self):
        peers = {"sklearn": "sklearn.linear_model.Lasso", "skglm": "skglm.Lasso"}
        peers = {name: peer(path, alpha=self.l1) for name, path in peers.items()}
        peers["skglm"] = peer("skglm.Lasso", alpha=self.l1, tol=1e-6)
        return installed({"jaxlin": ours(lambda jl, X, y: jl.lasso(self.l1)), **peers})

    def objective(self, answer, X, y):
        return ((linear_scores(answer, X)[0] - y) ** 2).mean() / 2 + self.l1 * abs(answer[0]).sum()


class Stream:
    """Least squares on 500 batches of 100,000 x 100 in float32, each the data plus a new offset.

    The peer sums the normal equations in float64, and times include making the batches. The
    objective is the sum of the coefficients' sizes, so that its excess shows the two to agree.
    """

    def batches(self, X, y):
        for offset in np.random.default_rng(0).normal(size=(500, X.shape[1])).astype(X.dtype):
            yield X + offset, y + offset[0]

    def contenders(self):
        def streamed(X, y):
            import jaxlin as jl

            return lambda: jl.fit_stream(
                jl.least_squares(), self.batches(X, y), progress=False
            ), lambda fit: fit.params.w

        def summed(X, y):
            def call():
                gram = 0
                for rows, values in self.batches(X, y):
                    both = np.column_stack([rows, np.ones(len(rows)), values])
                    gram = gram + both.T @ both
                return np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])[:-1]

            return call, np.asarray

        return {"jaxlin": streamed, "NumPy": summed}

    def objective(self, w, X, y):
        return abs(w).sum()


class Online:
    """A hinge loss on four fifths of the rows, 10,000 a call. The objective is the test error."""

    def contenders(self):
        def contender(learn):
            def prepare(X, y, **_):
                order = np.random.default_rng(0).permutation(len(X))
                test, train = np.split(order, [len(X) // 5])
                rows, labels = X[train], y[train]
                chunks = [
                    (rows[i : i + 10_000], labels[i : i + 10_000])
                    for i in range(0, len(train), 10_000)
                ]
                return lambda: learn(chunks, rows, labels), lambda fit: np.mean(
                    fit.predict(X[test]) != y[test]
                )

            return prepare

        def jaxlin(chunks, X, y):
            import jaxlin as jl

            fit = jl.linear_svm(C=1 / (1e-4 * len(X)))
            for chunk in chunks:
                fit = jl.partial_fit(fit, *chunk)
            return fit

        def one_pass(chunks, X, y):
            from sklearn.linear_model import SGDClassifier

            fit, classes = SGDClassifier(random_state=0), np.unique(y)
            for chunk in chunks:
                fit.partial_fit(*chunk, classes=classes)
            return fit

        def to_the_end(chunks, X, y):
            from sklearn.linear_model import SGDClassifier

            return SGDClassifier(random_state=0).fit(X, y)

        learners = {
            "jaxlin": jaxlin,
            "sklearn SGDClassifier, one pass": one_pass,
            "sklearn SGDClassifier": to_the_end,
        }
        return {name: contender(learn) for name, learn in learners.items()}

    def objective(self, answer, **_):
        return answer
