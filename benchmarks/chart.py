"""Draws the README's chart from the table in the docs: `python -m benchmarks.chart`."""

from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
HEADLINES = [
    "linear SVM, credit_default",
    "1,000 logistic fits, 200 x 10",
    "softmax, fashion",
    "lasso search, 50,000 x 100",
    "RBF search, spam",
    "lasso path, khan",
    "RBF one-vs-one, all of fashion",
    "softmax, news20",
    "logistic, credit_default",
    "ridge, 500,000 x 100",
    "lasso, news20",
]

if __name__ == "__main__":
    rows = [
        line.strip("| ").split(" | ") for line in (DOCS / "performance.md").read_text().splitlines()
    ]
    shown = sorted((float(row[4]), row[0], row[2]) for row in rows if row[0] in HEADLINES)
    ratios, jobs, peers = zip(*shown, strict=True)
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "jaxlin"}
    figure, ax = plt.subplots(figsize=(9, 4), layout="constrained")
    colours = ["tab:blue" if ratio >= 1 else "tab:red" for ratio in ratios]
    ax.barh(jobs, [ratio - 1 for ratio in ratios], left=1, color=colours)
    for place, (ratio, peer) in enumerate(zip(ratios, peers, strict=True)):
        ax.text(max(ratio, 1) * 1.06, place, f"{ratio:.3g}x {peer.split(',')[0]}", va="center")
    ax.set(xscale="log", xlim=(0.1, 12 * max(ratios)), xlabel="speed-up over the fastest peer")
    ax.set_xticks([0.1, 1, 10, 100], ["0.1", "1", "10", "100"])
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})
