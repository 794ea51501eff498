"""Draws the README's chart from the table in the docs: `python -m benchmarks.chart`."""

from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
JOBS = [
    "linear SVM, 20,000 x 30",
    "LDA, covtype_sub",
    "softmax, 30,000 x 200 x 10",
    "RBF one-vs-one, letter",
    "lasso, 50,000 x 100",
    "ridge, 500,000 x 100",
    "logistic, credit_default",
    "Poisson, california",
    "PCA, fashion",
]
HEADLINES = [*JOBS, *(f"{name}, float64" for name in JOBS)]

if __name__ == "__main__":
    rows = [
        line.strip("| ").split(" | ") for line in (DOCS / "performance.md").read_text().splitlines()
    ]
    shown = sorted((float(row[4]), row[0], row[2]) for row in rows if row[0] in HEADLINES)
    ratios, jobs, peers = zip(*shown, strict=True)
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "jaxlin"}
    figure, ax = plt.subplots(figsize=(9, 5.5), layout="constrained")
    colours = ["tab:blue" if ratio >= 1 else "tab:red" for ratio in ratios]
    ax.barh(jobs, [ratio - 1 for ratio in ratios], left=1, color=colours)
    for place, (ratio, peer) in enumerate(zip(ratios, peers, strict=True)):
        ax.text(max(ratio, 1) * 1.06, place, f"{ratio:.3g}x {peer.split(',')[0]}", va="center")
    ax.set(xscale="log", xlim=(0.5, 3 * max(ratios)), xlabel="speed-up over the fastest peer")
    ax.set_xticks([0.5, 1, 2, 5, 10], ["0.5", "1", "2", "5", "10"])
    ax.minorticks_off()
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})
