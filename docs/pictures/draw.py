"""Draws the tutorial's pictures again, by running its code: `python docs/pictures/draw.py`."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1]


def main():
    text = (DOCS / "tutorial.md").read_text(encoding="utf-8")
    names = iter(re.findall(r"\]\((pictures/.*?)\)", text))
    plt.show = lambda: plt.savefig(DOCS / next(names), dpi=90, metadata={"Software": None})
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), {})


if __name__ == "__main__":
    main()
