"""The text for the person on call: what is throttled, why, what it cost, what was gained and what to change."""

import textwrap
from collections.abc import Iterator, Sequence

from dynamo_retry.policy.names import printable
from dynamo_retry.policy.reasons import ThrottlingReason
from dynamo_retry.telemetry.records import Finding
from dynamo_retry.telemetry.stats import LIMITS, Counts, Outages, Row, Stats

_COUNTS = ("calls", "attempts", "throttles", "waited", "gave up", "unknown")
_MOST_LINES, _WIDTH = 20, 100

# What stock boto3 did, and what the plugin would do.
_FINDINGS = {
    Finding.DOUBLE_WRITE: (
        "Writes that may have been applied twice",
        "boto3 sent them again after an attempt that may have been applied. The plugin would raise OutcomeUnknown, "
        "or with UNSAFE_WRITES=transact apply them exactly once.",
    ),
    Finding.FALSE_CONDITION: (
        "Conditions that may have failed against their own write",
        "Your code was told that nothing was written. The plugin would raise OutcomeUnknown, or with WRITE_ID or "
        "UNSAFE_WRITES=transact find out.",
    ),
    Finding.UNFINISHED_BATCH: (
        "Batches that came back unfinished",
        "Unless your code sends the rest again, as batch_writer does, those entries were dropped. The plugin would "
        "finish them inside the call.",
    ),
    Finding.UNRETRIED_CONFLICT: (
        "Conflicts and cancelled transactions that could have been retried",
        "boto3 raised at once. The plugin would retry until the deadline.",
    ),
    Finding.FAILED_ON_THROTTLE: (
        "Calls that failed on a throttle",
        "boto3 ran out of attempts. The plugin would retry until the deadline.",
    ),
}


def report(stats: Stats, *, observing: bool = False) -> str:
    total = stats.total
    if not total.calls and not total.units:
        return "dynamo_retry: no DynamoDB calls were seen."
    sections = [
        *(_observed(stats) if observing else _handled(stats)),
        *_findings(stats),
        *(_outage(*key, outages) for key, outages in list(stats.outages.items())[:_MOST_LINES]),
        *_causes(stats, observing),
        *_paced(stats),
    ]
    if total.unknown:
        sections.append(
            "Some writes may or may not have been applied. DYNAMO_RETRY_UNSAFE_WRITES=transact or "
            "DYNAMO_RETRY_WRITE_ID settles most."
        )
    return "\n\n".join(sections)


def table(heading: Sequence[str], rows: Sequence[Sequence[str]], labels: int = 2, most: int = _MOST_LINES) -> str:
    """The first `labels` columns are text, and the rest figures."""
    lines = [heading, *([printable(cell) for cell in row] for row in rows[:most])]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text = [
        "  ".join(
            cell.ljust(widths[n]) if n < labels else cell.rjust(widths[n]) for n, cell in enumerate(line)
        ).rstrip()
        for line in lines
    ]
    return "\n".join(text + [f"and {len(rows) - most:,} more"] * (len(rows) > most))


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def _observed(stats: Stats) -> Iterator[str]:
    total = stats.total
    verdict = "What the plugin would have changed:" if _any_finding(total) else "Nothing needed the plugin."
    yield (
        f"dynamo_retry only observed: stock boto3 made {counted(total.calls, 'call')} in "
        f"{counted(total.attempts, 'attempt')}, and gave up on {total.gave_up:,}. {verdict}"
    )


def _handled(stats: Stats) -> Iterator[str]:
    total = stats.total
    troubled = {row: counts for row, counts in stats.rows.items() if counts.had_trouble}
    if not troubled:
        yield f"dynamo_retry: {counted(total.calls, 'call')}, none throttled, retried or delayed."
        return
    yield (
        f"dynamo_retry: {counted(total.calls, 'call')} took {counted(total.attempts, 'attempt')} and waited "
        f"{total.waited:,.1f} s in all; {total.gave_up:,} gave up, {total.unknown:,} with an unknown outcome."
    )
    rows = sorted(troubled, key=lambda row: _cost(troubled[row]))
    yield table(("table", "operation", *_COUNTS), [(*_label(row), *_cells(troubled[row])) for row in rows])
    gains = {
        f"{counted(total.recovered, 'call')} succeeded after a retry": total.recovered,
        f"{counted(total.entries_finished, 'batch entry', 'batch entries')} finished after a partial reply": (
            total.entries_finished
        ),
        f"{counted(total.withheld, 'write')} not sent again, which could have applied twice": total.withheld,
        f"{total.hedges_won:,} of {counted(total.hedges, 'hedged read')} answered by the second copy": total.hedges,
    }
    if any(gains.values()):
        yield "\n  ".join(["Gained:", *(text for text, count in gains.items() if count)])


def _findings(stats: Stats) -> Iterator[str]:
    for finding, (title, meaning) in _FINDINGS.items():
        found = {row: count for row, counts in stats.rows.items() if (count := getattr(counts, finding.value))}
        if found:
            rows = sorted(found, key=found.__getitem__, reverse=True)
            lines = [(*_label(row), f"{found[row]:,}", f"{stats.rows[row].calls:,}") for row in rows]
            body = f"{table(('table', 'operation', 'calls', 'of'), lines)}\n{textwrap.fill(meaning, _WIDTH - 2)}"
            yield f"{title}: {sum(found.values()):,}\n{textwrap.indent(body, '  ')}"


def _outage(name: str | None, code: str, outages: Outages) -> str:
    ended = f"{counted(outages.ended, 'outage')}, {outages.seconds:,.1f} s in all" if outages.ended else ""
    ongoing = "an outage that has not been seen to end" if outages.started > outages.ended else ""
    return printable(f"{name or 'DynamoDB'} failed with {code}: {'; '.join(filter(None, (ended, ongoing)))}.")


def _causes(stats: Stats, observing: bool) -> Iterator[str]:
    causes = sorted(stats.causes.items(), key=lambda pair: _cost(pair[1]))
    for (resource, name), counts in causes[:_MOST_LINES]:
        reason, waiting = ThrottlingReason(name), "" if observing else f"{counts.waited:,.1f} s of waiting, "
        what = "had calls turned away by LIMITS" if name == LIMITS else f"was throttled: {name}"
        advice = "Raise DYNAMO_RETRY_LIMITS, or give the calls more time." if name == LIMITS else reason.advice
        yield "\n".join(
            [
                printable(f"{resource or '-'} {what}"),
                f"  cost    {counted(counts.calls, 'call')}, {waiting}{counts.gave_up:,} given up",
                *([f"  metric  {reason.metric}"] if reason.metric else []),
                textwrap.fill(advice, _WIDTH, initial_indent="  change  ", subsequent_indent=" " * 10),
            ]
        )
    if len(causes) > _MOST_LINES:
        yield f"and {counted(len(causes) - _MOST_LINES, 'more cause')}"


def _paced(stats: Stats) -> Iterator[str]:
    if done := [
        (*_label(row), f"{each.items:,}", f"{each.units:,.0f}") for row, each in stats.rows.items() if each.units
    ]:
        yield table(("paced work", "operation", "items", "units"), done)
    if stats.paces:
        paces = [
            (pace.scope, "throttles" if pace.learned else "LIMITS", f"{pace.rate:,.1f}", f"{pace.waiters:,}")
            for pace in sorted(stats.paces, key=lambda pace: -pace.waiters)
        ]
        yield table(("paced now", "because of", "units/s", "waiting"), paces)


def _any_finding(counts: Counts) -> bool:
    return any(getattr(counts, finding.value) for finding in Finding)


def _label(row: Row) -> tuple[str, str]:
    return "/".join(filter(None, row[:2])) or "-", row[2]


def _cost(counts: Counts) -> tuple[float, ...]:
    return -counts.gave_up, -counts.waited


def _cells(counts: Counts) -> list[str]:
    figures = zip(_COUNTS, counts, strict=False)
    return [f"{value:,.1f} s" if name == "waited" else f"{value:,}" for name, value in figures]
