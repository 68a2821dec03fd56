"""Draws the tables of docs/performance.md as docs/performance.svg."""

import re
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

PAGE = Path(__file__).parents[2] / "docs" / "performance.md"


def ratios_by_section(text):
    """Return every ratio in a table, under the nearest heading."""
    sections = {}
    for heading, body in re.findall(r"^#+ (.*)\n((?:(?!#).*\n)*)", text, re.MULTILINE):
        rows = "\n".join(line for line in body.splitlines() if line.startswith("|"))
        if ratios := re.findall(r"\| ([\d.]+)x ", rows):
            sections[heading] = [float(ratio) for ratio in ratios]
    return sections


def main():
    sections = ratios_by_section(PAGE.read_text())
    figure = Figure((7.5, 0.9 + 0.34 * len(sections)), layout="constrained")
    axes = figure.subplots()
    for place, ratios in enumerate(sections.values()):
        colours = ["tab:blue" if ratio >= 1 else "tab:red" for ratio in ratios]
        axes.scatter(ratios, [place] * len(ratios), c=colours, alpha=0.6, linewidths=0)
    ticks = [0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 128]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.set_yticks(range(len(sections)), list(sections))
    axes.set(
        xlabel="the peer's time over ours; a dot for each ratio below",
        ylim=(len(sections) - 0.5, -0.5),
    )
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.axvline(2, color="grey", linewidth=0.8, linestyle=":")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None})


if __name__ == "__main__":
    main()
