"""A credit scorecard from a data frame of generated applicants: odds ratios, scores and bands."""

import numpy as np
import pandas as pd

import jaxlin as jl

random, n = np.random.default_rng(0), 8000
applicants = pd.DataFrame(
    {
        "age": random.integers(20, 70, n),
        "income (thousands)": random.lognormal(3.7, 0.4, n),
        "late payments": random.poisson(0.7, n),
        "home": random.choice(["mortgage", "own", "rent"], n),
    }
)
log_odds = applicants.iloc[:, :3] @ [-0.02, -0.03, 0.9] + 0.6 * (applicants.home == "rent")
defaulted = random.logistic(size=n) < log_odds
applicants.loc[random.random(n) < 0.05, "income (thousands)"] = np.nan
X, X_test, y, y_test = jl.train_test_split(applicants, defaulted, stratify=defaulted)

model = jl.pipeline(
    jl.one_hot(drop_first=True), jl.impute("median"), jl.standardize(), jl.logistic()
)
fit = jl.fit(model, X, y)
print(jl.summary(fit, X, y, original_units=True))
print(f"\ntest AUC {jl.metrics.auc(y_test, fit.decision_function(X_test)):.3f}\n")
print(jl.risk_bands(jl.risk_scores(fit, X_test), y_test, {"pass": 20, "review": 50, "reject": 100}))
