"""The charts in docs/performance.md."""

OURS = "#1f6fb2"
THEIRS = "#b4b9bf"


def draw_recipes(rates, ratios, path):
    """For each recipe, these have torch's rate, and how many times as fast this library is."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.4), layout="constrained")
    axes = figure.subplots()
    rows = range(len(rates))
    slower = list(rates.values())
    faster = [rates[recipe] * ratios[recipe] for recipe in rates]
    axes.barh([row - 0.2 for row in rows], slower, 0.4, color=THEIRS, label="torch.utils.data")
    bars = axes.barh([row + 0.2 for row in rows], faster, 0.4, color=OURS, label="dataloader")
    axes.bar_label(bars, [f" {ratio:.1f}\N{MULTIPLICATION SIGN}" for ratio in ratios.values()])
    axes.set(yticks=rows, yticklabels=rates, xlabel="Samples per second, with two workers")
    axes.set_title("The same Dataset and the same batches, with one import changed")
    axes.invert_yaxis()
    axes.margins(x=0.08)
    axes.legend(loc="lower right", frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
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
