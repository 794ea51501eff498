"""A job is done within its memory or refused at once, can be interrupted, and leaves no trace."""

import contextlib
import gc
import signal
import threading

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from jax.extend.backend import get_backend
from sklearn.model_selection import LeaveOneOut

import jaxlin as jl
import jaxlin.sklearn as ours
from jaxlin import kernels
from jaxlin._jax import programs
from jaxlin.host import progress
from tests.helpers import counting_compiles, problem, variants


def rows(n, d=3):
    return np.random.default_rng(0).normal(size=(n, d))


def ids(n, levels):
    return pd.DataFrame({"id": (np.arange(n) % levels).astype(str)})


SVM = jl.linear_svm()
TOO_LARGE = {
    "drop or group": lambda: jl.fit(
        jl.pipeline(jl.one_hot(), SVM), ids(20_000, 20_000), np.arange(20_000) % 2
    ),
    "lower the degree": lambda: jl.fit(
        jl.pipeline(jl.polynomial(5), jl.ridge(1.0)), rows(2000, 20), rows(2000)
    ),
    "20,000 classes.*merge": lambda: jl.fit(jl.logistic(), rows(20_000), np.arange(20_000)),
    "499,500 machines": lambda: jl.fit(jl.one_vs_one(SVM), rows(3000), np.arange(3000) % 1000),
    "50,000 folds.*ridge_loo": lambda: jl.cross_validate(
        jl.ridge(1.0), rows(50_000), rows(50_000), 50_000
    ),
    "50,000 folds": lambda: jl.cross_validate(
        jl.ridge(1.0), rows(50_000), rows(50_000), LeaveOneOut()
    ),
    "30,000 folds": lambda: jl.tune(
        jl.ridge, rows(30_000), rows(30_000), start={"l2": 1}, folds=np.arange(30_000)
    ),
    "ecoc on 30,000": lambda: jl.fit(
        jl.calibrated(jl.ecoc(SVM)), rows(60_000), np.arange(60_000) // 2
    ),
    "lda on": lambda: jl.fit(jl.lda(), rows(60_000), np.arange(60_000) // 2),
    "Nystroem": lambda: jl.fit(jl.nystroem(kernels.rbf(), 20_000), rows(100_000)),
    "rows that smote adds": lambda: jl.fit(
        jl.pipeline(jl.smote(), jl.logistic()),
        rows(100_000, 20),
        np.arange(100_000).clip(0, 3000) // 10,
    ),
    r"limit of 0.12 GiB": lambda: jl.fit(jl.one_hot(), ids(5000, 2000), memory=2**27),
}


@pytest.mark.parametrize("words", TOO_LARGE)
def test_a_job_that_is_too_large_is_refused_before_any_work(words):
    with counting_compiles() as compiles, pytest.raises(ValueError, match=words) as error:
        TOO_LARGE[words]()
    assert not compiles
    assert error.match(r"would take about [\d,.]+ GiB.*memory=")


@pytest.mark.parametrize(
    "job",
    [
        lambda: jl.ridge_loo(rows(30_000), rows(30_000, 50), 1000),
        lambda: jl.fit_stream(jl.logistic(), [(rows(30_000), np.arange(30_000))]),
        lambda: ours.LogisticRegressionCV(cv=LeaveOneOut()).fit(
            rows(60_000), np.arange(60_000) % 2
        ),
    ],
    ids=["leave-one-out", "stream", "estimator"],
)
def test_a_job_with_no_memory_setting_is_refused_too(job):
    with counting_compiles() as compiles, pytest.raises(ValueError, match="past the limit of 4"):
        job()
    assert not compiles


@pytest.mark.slow
@pytest.mark.parametrize(
    "step", variants(jl.one_hot([0]), jl.polynomial(17), jl.nystroem(kernels.rbf(), 1000)), ids=repr
)
@pytest.mark.filterwarnings("ignore::jaxlin.ConvergenceWarning")
def test_predicting_never_holds_all_the_widened_rows(step):
    X = np.column_stack([np.arange(2000) % 1000 / 1000, rows(2000, 2) / 4])
    fit = jl.fit(jl.pipeline(step, jl.ridge(1.0)), X, X[:, 1])
    many = jax.ShapeDtypeStruct((500_000, 3), np.float32)
    assert jax.jit(fit.predict).lower(many).compile().memory_analysis().temp_size_in_bytes < 2**28
    np.testing.assert_allclose(
        fit.predict(np.tile(X, (4, 1))), np.tile(fit.predict(X), 4), atol=1e-9
    )


@pytest.mark.slow
def test_programs_are_dropped_but_not_the_users_nor_those_in_use(monkeypatch):
    monkeypatch.setattr(programs, "_CACHE", programs._Cache())
    monkeypatch.setattr(programs, "MOST_EQUATIONS", 1500)
    own, step, live = jax.jit(lambda x: x + 1), jl.min_max(), []
    own(1.0)
    for width in range(1, 25):
        jl.fit(step, rows(16, 1))
        jl.fit(step, rows(16, width))
        gc.collect()
        live.append(len(get_backend().live_executables()))
    assert max(live[16:]) <= max(live[:16]) < live[0] + 15
    with counting_compiles() as compiles:
        own(2.0), jl.fit(step, rows(16, 1))
    assert not compiles


@pytest.fixture
def endless():
    """A fit that would run for minutes."""
    X, y = rows(3000, 10), np.arange(3000) % 3
    svm = jl.kernel_svm(kernels.rbf(0.01), C=1e9)
    return lambda model, **settings: jl.fit(
        model(svm), X, y if model is jl.one_vs_rest else y > 0, **settings
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxlin.ConvergenceWarning")
@pytest.mark.parametrize("wrap", [lambda model: model, jl.one_vs_rest], ids=["alone", "threads"])
def test_ctrl_c_stops_the_solver_itself(endless, wrap, monkeypatch, capsys, request):
    steps, fetch = [], jl._jax.mesh.on_host
    endless(wrap, max_steps=1)

    def watched(tree):
        # Kept before the wait, because the next fit may end sooner than an abandoned one.
        steps.append(tree)
        return fetch(tree)

    monkeypatch.setattr(jl.host.direct, "on_host", watched)
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_PROGRESS", 0)
    # A process that a shell started in the background ignores the signal.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    main = threading.main_thread().ident
    threading.Timer(3, signal.pthread_kill, (main, signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        endless(wrap, max_steps=50_000)
    assert "Fitting" in capsys.readouterr().err
    # The next fit is not affected, and the abandoned one has ended short of its steps.
    assert jl.fit(jl.logistic(l2=0.1), *problem(2)).converged
    first = steps[0] if hasattr(steps[0], "status") else steps[0][0]
    assert (np.asarray(first.status) == jl.Status.STALLED).all()


def test_a_raised_flag_stops_an_optax_run(monkeypatch):
    raised = jax.device_put(np.ones(64, np.int32))
    monkeypatch.setattr(jl.host.fitting, "halting", lambda devices: contextlib.nullcontext(raised))
    fit = jl.fit(jl.ridge(0.1), *problem("real"), solver=optax.sgd(0.1), max_steps=50)
    assert not fit.params.w.any()


def test_the_fallback_of_least_squares_runs_only_if_it_is_needed():
    X, y = problem("real")
    fits = jax.jit(jax.vmap(lambda X: jl.fit(jl.ridge(0.1), X, y).params))
    program = fits.lower(np.stack([X, X])).compile().as_text()
    always = program[program.index("ENTRY") :]
    assert "gesdd" in program and "gesdd" not in always
