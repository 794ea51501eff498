"""A small model of each kind. Running this writes the files of a new format version."""

import json
from pathlib import Path

import numpy as np
import optax
import pandas as pd
import scipy.sparse

import jaxlin as jl
from jaxlin import kernels, losses, penalties
from jaxlin.storage.files import FORMAT_VERSION

FOLDER = Path(__file__).with_name("stored")
X = np.sin(np.arange(48.0).reshape(24, 2) ** 2)
REAL, BINARY = X @ [1, -2] + np.cos(np.arange(24)), X[:, 0] + np.cos(np.arange(24)) > 0.3
LABELS = np.array(["low", "mid", "top"])[np.argsort(np.argsort(REAL)) // 8]
FRAME = pd.DataFrame({"a": np.where(X[:, 0] > 0.9, np.nan, X[:, 0]), "b": ["p", "q", None] * 8})
SPARSE = scipy.sparse.csr_array(X * (X > 0))
RUN = {"solver": optax.adam(0.1), "max_steps": 20, "batch_size": 8}


def own_loss(scores, y):
    return (scores - y) ** 4


def own_kernel(a, b):
    return 1 / (1 + 0.5 * ((a - b) ** 2).sum())


def own_step(X):
    return X * X


def own_ridge(w):
    return (w * w).sum()


class own_penalty(penalties.l1):
    def __call__(self, w):
        return super().__call__(w)


class own_model:
    def init(self, X, y):
        return {"w": np.zeros(X.shape[1])}

    def decision_function(self, params, X):
        return X @ params["w"]

    def __call__(self, params, X, y):
        return ((X @ params["w"] - y) ** 2).mean()


OWN_CODE = {
    "own_loss": {"own_loss": own_loss},
    "own_kernel": {"own_kernel": own_kernel},
    "own_penalty": {"own_penalty": own_penalty(1.0), "own_ridge": own_ridge},
    "own_model": {"model": own_model()},
    "penalised": {"model": own_model()},
    "splines": {"own_step": own_step},
}


def fits():
    scaled = 0.1 * (own_penalty(0.2) + own_ridge)
    rough = penalties.group_lasso(0.01, [0, 0]) + penalties.non_negative() + penalties.l1(0.01)
    svm, ridge = jl.kernel_svm(kernels.rbf() + 0.5 * kernels.polynomial(2)), jl.logistic(l2=0.1)
    steps = jl.one_hot(), jl.impute(), jl.standardize(), jl.polynomial(), jl.pca(3), jl.smote(2)
    return {
        "softmax": jl.fit(
            jl.logistic(l2=0.1, class_weight={"low": 2}), X.astype("float32"), LABELS
        ),
        "penalties": jl.fit(jl.linear_model(losses.huber(), rough), X, REAL),
        "own_loss": jl.fit(jl.linear_model(own_loss, penalties.bounds(-1, 1)), X, REAL),
        "one_vs_one": jl.fit(jl.calibrated(jl.one_vs_one(svm), 2), X, LABELS),
        "ecoc": jl.fit(jl.ecoc(jl.linear_svm()), X, LABELS),
        "multilabel": jl.fit(jl.multilabel(jl.lda()), X, X > 0),
        "svr": jl.fit(jl.kernel_svr(kernels.laplacian()), SPARSE, REAL),
        "one_class": jl.fit(jl.one_class_svm(kernels.sigmoid(0.1)), X),
        "kernel_ridge": jl.fit(jl.kernel_ridge(kernels.linear(), 0.1), X, REAL),
        "pipeline": jl.fit(
            jl.move_threshold(jl.pipeline(*steps, ridge), metric=jl.metrics.f1), FRAME, BINARY
        ),
        "ensemble": jl.fit(
            jl.pipeline(
                jl.min_max(),
                jl.nystroem(kernels.rbf(), 4),
                jl.oversample(),
                jl.undersample(),
                jl.easy_ensemble(ridge, 2),
            ),
            X,
            BINARY,
        ),
        "path": jl.path(jl.lasso(1.0), X, REAL, 3).fits,
        "online": jl.partial_fit(jl.one_vs_rest(jl.linear_svm()), X, LABELS),
        "recursive": jl.partial_fit(jl.ridge(0.1), X, REAL),
        "own_kernel": jl.fit(jl.kernel_ridge(own_kernel, 0.1), X, REAL),
        "own_penalty": jl.fit(jl.linear_model(losses.squared_hinge(), scaled), X, BINARY),
        "own_model": jl.fit(own_model(), X, REAL),
        "quantile": jl.fit(jl.linear_model(losses.quantile(0.3)), X, REAL),
        "tube": jl.fit(jl.linear_model(losses.epsilon_insensitive(0.2)), X, REAL),
        "poisson": jl.fit(jl.linear_model(losses.poisson()), X, abs(REAL)),
        "gamma": jl.fit(jl.linear_model(losses.gamma()), X, abs(REAL)),
        "precomputed": jl.fit(jl.kernel_svm(kernels.precomputed()), X @ X.T, BINARY),
        "components": jl.fit(jl.pca(1), X),
        "steps": jl.partial_fit(jl.linear_model(losses.huber()), X, REAL),
        "stream": jl.fit_stream(jl.pipeline(jl.standardize(), jl.lda()), [(X, LABELS)]),
        "splines": jl.fit(
            jl.pipeline(
                jl.splines(4, 0), jl.on_columns(own_step, 1), jl.linear_model(losses.tweedie())
            ),
            X,
            abs(REAL),
            extras={"offset": X[:, 0]},
        ),
        "dispersed": jl.fit(jl.linear_model(losses.negative_binomial()), X, (REAL**4).round()),
        "binomial": jl.fit(jl.linear_model(losses.binomial(), penalties.mcp(0.01)), X, BINARY),
        "fused": jl.fit(jl.linear_model(losses.squared(), penalties.total_variation(0.1)), X, REAL),
        "slope": jl.fit(jl.linear_model(losses.squared(), penalties.slope([0.2, 0.1])), X, REAL),
        "nuclear": jl.fit(jl.linear_model(losses.squared(), penalties.nuclear(0.1)), X, X**3),
        "penalised": jl.fit(jl.penalised(own_model(), {"w": penalties.simplex()}), X, REAL),
        "crammer_singer": jl.fit(jl.crammer_singer(), X, LABELS),
        "run": jl.fit(ridge, X, BINARY, **RUN, validation=(X[:6], BINARY[:6])),
    }


def outputs(name, fit):
    rows = {"pipeline": FRAME, "precomputed": X @ X.T}.get(name, X)[:4]
    if name == "components":
        return {"scores": fit.transform(rows).tolist(), "labels": fit.details.mean.tolist()}
    own = {"extras": {"offset": rows[:, 0]}} if name == "splines" else {}
    scores, labels = fit.decision_function(rows, **own), fit.predict(rows, **own)
    return {"scores": scores.tolist(), "labels": labels.tolist()}


if __name__ == "__main__":
    folder, expected = FOLDER / str(FORMAT_VERSION), {}
    folder.mkdir(parents=True)
    for name, fit in fits().items():
        jl.save(fit, folder / f"{name}.safetensors")
        expected[name] = outputs(name, fit)
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
