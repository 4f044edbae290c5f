"""The charts in docs/performance.md."""

OURS = "#1f6fb2"
CACHED = "#8cc1e8"
THEIRS = "#b4b9bf"


def draw_projects(ratios, path):
    """Each kind of code has our speed over torch's, by default and with the cache."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8.5, 6), layout="constrained")
    axes = figure.subplots()
    names = sorted(ratios, key=ratios.get, reverse=True)
    series = (
        ("By default", OURS, -0.2),
        ('With cache="memory", after the first epoch', CACHED, 0.2),
    )
    for column, (label, colour, offset) in enumerate(series):
        values = [ratios[name][column] for name in names]
        rows = [row + offset for row in range(len(names))]
        bars = axes.barh(rows, [v - 1 for v in values], 0.4, left=1, color=colour, label=label)
        axes.bar_label(bars, [f" {v:.1f}\N{MULTIPLICATION SIGN}" for v in values], fontsize=8)
    ticks = [1, 2, 4, 8, 16, 32]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick}\N{MULTIPLICATION SIGN}" for tick in ticks])
    axes.minorticks_off()
    axes.set(yticks=range(len(names)), yticklabels=names, xlim=(1, 45))
    axes.set_xlabel("Speed over that of torch's loader, with two workers (logarithmic)")
    axes.set_title("The same code and the same batches, with one import changed")
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)


def draw_peers(results, path):
    """`results[workload][loader]` holds the `Figures` of its rates."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 2.9), layout="constrained")
    panels = figure.subplots(1, len(results), squeeze=False)[0]
    for axes, (workload, rates) in zip(panels, results.items(), strict=True):
        names = sorted(rates, key=lambda name: rates[name].median)
        for row, name in enumerate(names):
            median = rates[name].median
            low = min(rates[name].values)
            high = max(rates[name].values)
            axes.barh(row, median, color=OURS if name.startswith("dataloader") else THEIRS)
            axes.hlines(row, low, high, color="black", linewidth=1)
            axes.text(high, row, f" {median:,.0f}", va="center")
        axes.set(yticks=range(len(names)), yticklabels=names, title=workload.capitalize())
        axes.set_xlabel("Images per second (median and range)")
        axes.margins(x=0.16)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
