"""Draws the rows that every system has, as an SVG file."""

import matplotlib
from matplotlib.figure import Figure

OWN_COLOUR, PEER_COLOUR = "#1f6feb", "#9aa4b2"


def draw(figures, path):
    """`figures` maps each row to its figures by system, with orch's first."""
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "orch", "font.size": 10})
    page = Figure(figsize=(8, 1.9 * ((len(figures) + 1) // 2)), layout="constrained")
    for number, (row, by_system) in enumerate(figures.items(), 1):
        axes = page.add_subplot((len(figures) + 1) // 2, 2, number)
        bars = axes.barh(list(by_system), list(by_system.values()),
                         color=[OWN_COLOUR] + [PEER_COLOUR] * (len(by_system) - 1))
        axes.bar_label(bars, fmt="%.0f", padding=3)
        better = "more" if row.more_is_better else "less"
        axes.set_title(f"{row.label.replace('`', '')} ({row.unit}; {better} is better)", size=10,
                       loc="left")
        axes.invert_yaxis()
        axes.margins(x=0.15)
        axes.xaxis.set_visible(False)
        axes.tick_params(left=False)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    page.savefig(path, metadata={"Date": None, "Creator": None})
