"""Each call's latency over time: a row for each scenario, and a column for each contender."""

from contenders import OURS
from driver import Sample
from matplotlib.figure import Figure

_TITLES = {
    "saturate": "32 threads write to an emulated table that takes 100 writes a second",
    "bursts": "30 writes a second arrive at the same table, while another program sends bursts of 250",
}


def draw(scenarios: dict[str, dict[str, list[Sample]]], path: str) -> None:
    figure = Figure(figsize=(11, 2.7 * len(scenarios)), layout="constrained")
    for (name, runs), row in zip(
        scenarios.items(), figure.subfigures(len(scenarios), squeeze=False)[:, 0], strict=True
    ):
        row.suptitle(_TITLES[name])
        columns = row.subplots(1, len(runs), sharex=True, sharey=True, squeeze=False)[0]
        for (contender, samples), axes in zip(runs.items(), columns, strict=True):
            colour = "#1a7f37" if contender == OURS else "#57606a"
            stored, failed = ([each for each in samples if each.failed == wanted] for wanted in (False, True))
            for group, style in ((stored, {"color": colour, "s": 3}), (failed, {"color": "#cf222e", "marker": "x"})):
                axes.scatter([each.ended for each in group], [each.latency for each in group], **style)
            axes.set_title(f"{contender}: {len(failed)} failed", fontsize=10)
            axes.set(yscale="log", xlabel="seconds")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.spines[["top", "right"]].set_visible(False)
        columns[0].set_ylabel("latency of each call, s")
    figure.savefig(path, dpi=110)
