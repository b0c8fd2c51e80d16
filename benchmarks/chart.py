"""Throughput and latency over time, one column for each contender."""

import math

from contenders import OURS
from matplotlib.figure import Figure
from scenarios import Sample


def draw(runs: dict[str, list[Sample]], path: str) -> None:
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    figure.suptitle("32 threads writing to an emulated table that takes 100 writes a second")
    top, bottom = figure.subplots(2, len(runs), sharex=True, sharey="row")
    for (name, samples), throughput, latency in zip(runs.items(), top, bottom, strict=True):
        colour = "#1a7f37" if name == OURS else "#57606a"
        stored, failed = ([each for each in samples if each.failed == wanted] for wanted in (False, True))
        seconds = range(math.ceil(max(each.ended for each in samples)) + 1)
        throughput.hist([each.ended for each in stored], seconds, color=colour)
        throughput.set_title(f"{name}\n{len(failed)} failed", fontsize=10)
        for group, style in ((stored, {"color": colour, "s": 3}), (failed, {"color": "#cf222e", "marker": "x"})):
            latency.scatter([each.ended for each in group], [each.latency for each in group], **style)
        latency.set(yscale="log", xlabel="seconds")
        latency.yaxis.set_major_formatter("{x:g}")
        for axes in throughput, latency:
            axes.spines[["top", "right"]].set_visible(False)
    top[0].set_ylabel("writes stored a second")
    bottom[0].set_ylabel("latency of each call, s")
    figure.savefig(path, dpi=110)
