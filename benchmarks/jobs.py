"""The jobs: a task and its data. Features are standardised unless a job's name says raw."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks import applied, claims, estimators, scale, studies, toolkit
from benchmarks.gradients import Gradient
from benchmarks.kernels import SVR, Calibrated, CostPath, KernelRidge, Nystroem, OneClass
from benchmarks.statistics import (
    GLM,
    LDA,
    PCA,
    VIF,
    GroupLasso,
    Lasso,
    LassoPath,
    LeaveOneOut,
    LogisticPath,
    Quantile,
    Summary,
)
from benchmarks.tasks import KernelSVM, LinearSVM, Logistic, ManyFits, Prediction, Ridge
from benchmarks.training import AdamRun, RidgeHead


class Job(NamedTuple):
    task: object
    load: Callable
    needs_data: bool = True
    dtype: str | None = None
    as_frame: bool = False
    """A pandas frame, with text labels."""


def dataset(name, label=lambda y: y, keep=None, raw=False):
    def load(folder):
        file = np.load(folder / f"{name}.npz")
        rows = slice(None) if keep is None else np.isin(file["y"], keep)
        X = file["X"][rows].astype(np.float64)
        mean, scale = (0, 1) if raw else (X.mean(0), np.where(X.std(0) > 0, X.std(0), 1))
        arrays = {"X": (X - mean) / scale, "y": label(file["y"][rows])}
        if "X_test" in file and keep is None:
            arrays |= {"X_test": (file["X_test"] - mean) / scale, "y_test": label(file["y_test"])}
        return arrays

    return load


def synthetic(rows, features, classes=None, fits=()):
    """Correlated features, and a noisy linear target."""

    def load():
        generator = np.random.default_rng(0)
        X = generator.normal(size=(*fits, rows, features))
        X = (X + generator.normal(size=(*fits, rows, 1)) / 2) / 1.25**0.5
        scores = X @ generator.normal(size=(features, classes or 1)) * 2 / features**0.5
        scores += generator.gumbel(size=scores.shape)
        return {"X": X, "y": scores.argmax(-1) if classes else scores[..., 0]}

    return load


def changed(load, X=lambda X: X, y=lambda y: y):
    def load_changed():
        arrays = load()
        return {"X": X(arrays["X"]), "y": y(arrays["y"])}

    return load_changed


def skewed():
    """Seven classes that lie well apart, of which the largest has four fifths of the rows."""
    generator = np.random.default_rng(0)
    y = generator.choice(7, 30_000, p=[0.8, 0.13, 0.05, 0.01, 0.005, 0.003, 0.002])
    X = generator.normal(size=(len(y), 9)) + 2 * generator.normal(size=(7, 9))[y]
    return {"X": (X - X.mean(0)) / X.std(0), "y": y}


def iris():
    from sklearn.datasets import load_iris

    return dict(zip("Xy", load_iris(return_X_y=True), strict=True))


def first_half(y):
    return np.searchsorted(np.unique(y), y) < len(np.unique(y)) // 2


def ranks(y):
    return np.searchsorted(np.unique(y), y).astype(float)


def commonest(y):
    values, counts = np.unique(y, return_counts=True)
    return y == values[counts.argmax()]


USUAL = synthetic(20_000, 50, 2)
FEW, EVERY = Logistic(few_parameters=True), Logistic(few_parameters=True, every_interface=True)

JOBS = {
    "ridge, 500,000 x 100": Job(Ridge(), synthetic(500_000, 100), False),
    "softmax, 30,000 x 200 x 10": Job(Logistic(), synthetic(30_000, 200, 10), False),
    "1,000 logistic fits, 200 x 10": Job(ManyFits(), synthetic(200, 10, 2, fits=(1000,)), False),
    "linear SVM, 20,000 x 30": Job(LinearSVM(), synthetic(20_000, 30, 2), False),
    "RBF SVM, 10,000 x 20": Job(KernelSVM(C=1), synthetic(10_000, 20, 2), False),
    "linear SVM, covtype_sub": Job(LinearSVM(), dataset("covtype_sub", commonest)),
    "linear SVM, credit_default": Job(LinearSVM(), dataset("credit_default")),
    "softmax, fashion": Job(Logistic(C=0.01), dataset("fashion")),
    "logistic, credit_default": Job(Logistic(by_hand=True), dataset("credit_default")),
    "logistic, covtype_sub": Job(Logistic(by_hand=True), dataset("covtype_sub", commonest)),
    "RBF SVM, letter A-M": Job(KernelSVM(), dataset("letter", first_half)),
    "RBF SVM, fashion 0 vs 6": Job(KernelSVM(), dataset("fashion", keep=(0, 6))),
    "RBF one-vs-one, letter": Job(KernelSVM(), dataset("letter")),
    "RBF one-vs-one prediction, letter": Job(Prediction(KernelSVM()), dataset("letter")),
    "RBF one-vs-one, all of fashion": Job(KernelSVM(libsvm=False), dataset("fashion")),
    "RBF one-vs-one prediction, all of fashion": Job(
        Prediction(KernelSVM(libsvm=False)), dataset("fashion")
    ),
    "RBF SVM, all of covtype_sub": Job(KernelSVM(libsvm=False), dataset("covtype_sub", commonest)),
    "RBF SVM at 12 values of C, letter A-M": Job(CostPath(), dataset("letter", first_half)),
    "calibrated RBF SVM, spam": Job(Calibrated(), dataset("spam")),
    "SVR, california": Job(SVR(), dataset("california")),
    "one-class SVM, 20,000 x 20": Job(OneClass(), synthetic(20_000, 20), False),
    "kernel ridge, 8,000 x 20": Job(KernelRidge(), synthetic(8000, 20), False),
    "Nystroem and logistic, 1,000,000 x 20": Job(Nystroem(), synthetic(1_000_000, 20, 2), False),
    "lasso, 50,000 x 100": Job(Lasso(), synthetic(50_000, 100), False),
    "lasso path, 50,000 x 100": Job(LassoPath(), synthetic(50_000, 100), False),
    "lasso path, 10,000 x 1,000": Job(LassoPath(), synthetic(10_000, 1000), False),
    "lasso path, california": Job(LassoPath(), dataset("california")),
    "lasso path, khan": Job(LassoPath(), dataset("khan", ranks)),
    "logistic path, credit_default": Job(LogisticPath(), dataset("credit_default")),
    "logistic path, khan": Job(LogisticPath(), dataset("khan", commonest)),
    "group lasso, 50,000 x 100": Job(GroupLasso(), synthetic(50_000, 100), False),
    "Poisson, california": Job(GLM("poisson"), dataset("california")),
    "Gamma, california": Job(GLM("gamma"), dataset("california")),
    "Huber, california": Job(GLM("huber"), dataset("california")),
    "quantile, california": Job(Quantile(), dataset("california")),
    "ridge leave-one-out, california": Job(LeaveOneOut(), dataset("california")),
    "LDA, covtype_sub": Job(LDA(), dataset("covtype_sub")),
    "LDA, fashion": Job(LDA(), dataset("fashion")),
    "LDA, khan": Job(LDA(), dataset("khan")),
    "PCA, fashion": Job(PCA(), dataset("fashion")),
    "logistic with summary, credit_default": Job(Summary(), dataset("credit_default")),
    "vif, credit_default": Job(VIF(), dataset("credit_default")),
    "logistic search, credit_default": Job(studies.LogisticSearch(), dataset("credit_default")),
    "lasso search, 50,000 x 100": Job(studies.LassoSearch(), synthetic(50_000, 100), False),
    "lasso search, california": Job(studies.LassoSearch(), dataset("california")),
    "RBF search, spam": Job(studies.KernelSearch(), dataset("spam")),
    **{
        f"{name}, {data}": Job(task, dataset(data))
        for name, task in [("SMOTE", studies.Smote()), ("EasyEnsemble", studies.EasyEnsemble())]
        for data in ("mammography", "credit_default")
    },
    "AUC, 1,000,000 rows": Job(
        studies.Metric("auc", "roc_auc_score"), synthetic(10**6, 1, 2), False
    ),
    "F1, 1,000,000 rows": Job(studies.Metric("f1", "f1_score"), synthetic(10**6, 1, 2), False),
    "200 bootstrap refits, 5,000 x 20": Job(studies.Bootstrap(), synthetic(5000, 20, 2), False),
    "probes, 24 layers of 2,000 x 256": Job(
        studies.Probes(), synthetic(2000, 256, 2, (24,)), False
    ),
    "ridge head's gradient, 32 tasks of 25 x 64": Job(
        RidgeHead(), synthetic(50, 64, fits=(32,)), False
    ),
    "3,000 Adam steps, 20,000 x 50": Job(AdamRun(), USUAL, False),
    "softmax, news20": Job(scale.SparseSoftmax(), scale.tf_idf()),
    "one-vs-rest linear SVM, news20": Job(scale.OneVsRestSVM(), scale.tf_idf()),
    "lasso, news20": Job(scale.SparseLasso(), scale.tf_idf(lambda y: (y < 10) * 1.0)),
    "least squares, 20 GB stream": Job(scale.Stream(), synthetic(100_000, 100), False),
    "online hinge, covtype_sub": Job(scale.Online(), dataset("covtype_sub", commonest)),
    "online hinge, fashion": Job(scale.Online(), dataset("fashion", first_half)),
    **{
        f"logistic, {name}": Job(task, load, False, *form)
        for name, task, load, *form in [
            ("iris", EVERY, iris, "float64"),
            ("iris, prediction", Prediction(Logistic()), iris, "float64"),
            ("20,000 x 50", EVERY, USUAL),
            ("20,000 x 50, frame", EVERY, USUAL, "float64", True),
            ("200,000 x 50", EVERY, synthetic(200_000, 50, 2)),
            ("200,000 x 50, prediction", Prediction(Logistic()), synthetic(200_000, 50, 2)),
            ("correlated", FEW, changed(USUAL, X=lambda X: X.cumsum(1) / 10)),
            ("unscaled", FEW, changed(USUAL, X=lambda X: (X + 3) * np.geomspace(1e-2, 1e3, 50))),
            (
                "imbalanced",
                FEW,
                changed(synthetic(20_000, 50), y=lambda y: y > np.quantile(y, 0.99)),
            ),
            ("wide, 500 x 10,000", Logistic(), synthetic(500, 10_000, 2)),
            ("100 classes, 20,000 x 50", Logistic(), synthetic(20_000, 50, 100)),
        ]
    },
    "ridge, 150 x 4": Job(Ridge(True), synthetic(150, 4), False, "float64"),
    "ridge, 20,000 x 50": Job(Ridge(True), synthetic(20_000, 50), False),
    "ridge, wide, 500 x 10,000": Job(Ridge(), synthetic(500, 10_000), False),
    "RBF one-vs-one, iris": Job(KernelSVM(), iris, False, "float64"),
    "RBF one-vs-one, satimage": Job(KernelSVM(), dataset("satimage"), dtype="float64"),
    **{
        f"gradient of {name}, {rows:,} x 40": Job(
            Gradient(name), synthetic(rows, 40, classes), False
        )
        for name, rows, classes in [
            ("ridge", 100_000, None),
            ("lasso", 100_000, None),
            ("logistic", 100_000, 2),
            ("softmax", 100_000, 5),
            ("linear SVM", 100_000, 2),
            ("RBF SVM", 10_000, 2),
        ]
    },
}
JOBS |= estimators.jobs(Job, dataset, synthetic) | claims.jobs(Job) | toolkit.jobs(Job, synthetic)
JOBS |= applied.jobs(Job, synthetic)
JOBS |= {
    "lasso path, 500 x 20,000": Job(LassoPath(), synthetic(500, 20_000), False, "float64"),
    "logistic path, 500 x 20,000": Job(LogisticPath(), synthetic(500, 20_000, 2), False, "float64"),
}
JOBS |= {
    "softmax, 7,500 x 16 x 10": Job(FEW, synthetic(7500, 16, 10), False),
    "logistic, 20,000 x 500": Job(Logistic(), synthetic(20_000, 500, 2), False),
    "RBF SVM, 500 x 10": Job(KernelSVM(C=1), synthetic(500, 10, 2), False),
    "RBF SVM, 2,000 x 20": Job(KernelSVM(C=1), synthetic(2000, 20, 2), False),
    "RBF one-vs-one, skewed, 30,000 x 9": Job(KernelSVM(), skewed, False),
    "pipeline search, 3,000 x 20": Job(studies.PipelineSearch(), synthetic(3000, 20, 2), False),
}

_IN_BOTH_DTYPES = [
    "ridge, 500,000 x 100",
    "ridge, 20,000 x 50",
    "ridge, wide, 500 x 10,000",
    "lasso, 50,000 x 100",
    "PCA, fashion",
    "LDA, covtype_sub",
    "logistic, credit_default",
    "logistic, 20,000 x 50",
    "logistic, 200,000 x 50",
    "logistic, 20,000 x 500",
    "softmax, 7,500 x 16 x 10",
    "softmax, 30,000 x 200 x 10",
    "Poisson, california",
    "Gamma, california",
    "linear SVM, 20,000 x 30",
    "RBF SVM, 500 x 10",
    "RBF SVM, 2,000 x 20",
    "RBF SVM, 10,000 x 20",
    "RBF one-vs-one, letter",
    "RBF one-vs-one, skewed, 30,000 x 9",
    "pipeline search, 3,000 x 20",
    "1,000 logistic fits, 200 x 10",
    "200 bootstrap refits, 5,000 x 20",
    "probes, 24 layers of 2,000 x 256",
]
JOBS |= {f"{name}, float64": JOBS[name]._replace(dtype="float64") for name in _IN_BOTH_DTYPES}
EVERYDAY = [
    *(name + ending for name in _IN_BOTH_DTYPES for ending in ("", ", float64")),
    "ridge, 150 x 4",
    "logistic, iris",
    "RBF one-vs-one, iris",
    "RBF one-vs-one, satimage",
    "least squares, 20 GB stream",
    "ridge head's gradient, 32 tasks of 25 x 64",
    "3,000 Adam steps, 20,000 x 50",
]
