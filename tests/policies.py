"""A raw table of insurance policies, with categories, gaps and large offsets."""

import numpy as np
import pandas as pd


def policies(rows=600, regions=5, seed=0):
    """The frame, and a dict of what else is known of each row."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.uniform(18, 80, rows),
            "region": random.choice([f"r{k:03}" for k in range(regions)], rows),
            "value": 1e6 + 1e3 * random.normal(size=rows),
            "cover": pd.Categorical(random.choice(["full", "basic"], rows), ["full", "basic"]),
        }
    )
    effects = dict(zip(sorted(set(frame.region)), random.normal(size=regions) / 3, strict=False))
    scores = np.cos(frame.age / 15) / 2 + frame.region.map(effects) + (frame.value - 1e6) / 4e3
    scores = np.asarray(scores + 0.4 * (frame.cover == "full"), float)
    frame.loc[::17, "value"] = np.nan
    years, trials = random.uniform(0.3, 2, rows), random.integers(1, 9, rows)
    counts = random.poisson(years * np.exp(scores) * random.gamma(2, 0.5, rows))
    return frame, {
        "years": years,
        "trials": trials,
        "offset": random.normal(size=rows) / 4,
        "weights": random.integers(1, 4, rows),
        "groups": random.integers(0, 25, rows),
        "counts": counts,
        "amounts": random.gamma(2 * counts, 50.0),
        "sizes": random.gamma(2, np.exp(scores)),
        "successes": random.binomial(trials, 1 / (1 + np.exp(-scores))),
        "real": scores + random.normal(size=rows) * frame.age.to_numpy() / 50,
    }


def design(frame, weights=None):
    """What `one_hot(drop_first=True)` and `impute()` give, after a column of ones."""
    known = frame.value.notna()
    fill = np.average(frame.value[known], weights=None if weights is None else weights[known])
    parts = frame.age, frame.region, frame.value.fillna(fill), frame.cover
    columns = [a if a.dtype == float else pd.get_dummies(a, drop_first=True) for a in parts]
    return np.column_stack([np.ones(len(frame)), *columns]).astype(float)
