"""The chart in docs/performance.md."""

import statistics


def draw(results, path):
    """`results[workload][loader]` holds the rate of each round."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 2.9), layout="constrained")
    panels = figure.subplots(1, len(results), squeeze=False)[0]
    for axes, (workload, rates) in zip(panels, results.items(), strict=True):
        names = sorted(rates, key=lambda name: statistics.median(rates[name]))
        for row, name in enumerate(names):
            median, low, high = (pick(rates[name]) for pick in (statistics.median, min, max))
            axes.barh(row, median, color="#1f6fb2" if name.startswith("dataloader") else "#b4b9bf")
            axes.hlines(row, low, high, color="black", linewidth=1)
            axes.text(high, row, f" {median:,.0f}", va="center")
        axes.set(yticks=range(len(names)), yticklabels=names, title=workload.capitalize())
        axes.set_xlabel("Images per second (median and range)")
        axes.margins(x=0.16)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
