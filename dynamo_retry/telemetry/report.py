"""The text for the person on call: what is throttled, why, what it cost and what to change."""

import textwrap
from collections.abc import Iterable, Sequence

from dynamo_retry.policy.names import printable
from dynamo_retry.policy.reasons import ThrottlingReason
from dynamo_retry.telemetry.stats import Counts, Stats

_COUNTS = ("calls", "attempts", "throttles", "waited", "gave up", "unknown")
_MOST_LINES = 20


def report(stats: Stats) -> str:
    total = stats.total
    troubled = [(row, counts) for row, counts in stats.rows.items() if counts != Counts(counts.calls, counts.calls)]
    if not total.calls:
        return "dynamo_retry: no DynamoDB calls were seen."
    if not troubled:
        return f"dynamo_retry: {counted(total.calls, 'call')}, none throttled, retried or delayed."
    sections = [
        f"dynamo_retry: {counted(total.calls, 'call')} took {counted(total.attempts, 'attempt')} and waited "
        f"{total.waited:,.1f} s in all; {total.gave_up:,} gave up, {total.unknown:,} with an unknown outcome.",
        table(
            ("table", "operation", *_COUNTS),
            [
                ("/".join(filter(None, row[:2])) or "-", row[2], *_cells(counts))
                for row, counts in sorted(troubled, key=lambda pair: _cost(pair[1]))
            ],
        ),
    ]
    causes = sorted(stats.causes.items(), key=lambda pair: _cost(pair[1]))
    sections += [_cause(resource, ThrottlingReason(name), counts) for (resource, name), counts in causes[:_MOST_LINES]]
    if len(causes) > _MOST_LINES:
        sections.append(f"and {counted(len(causes) - _MOST_LINES, 'more cause')}")
    if stats.paces:
        paces = [
            (pace.scope, "throttles" if pace.learned else "LIMITS", f"{pace.rate:,.1f}", f"{pace.waiters:,}")
            for pace in sorted(stats.paces, key=lambda pace: -pace.waiters)
        ]
        sections.append(table(("paced now", "because of", "units/s", "waiting"), paces))
    if total.unknown:
        sections.append(
            "Some writes may or may not have been applied. DYNAMO_RETRY_UNSAFE_WRITES=transact settles most."
        )
    return "\n\n".join(sections)


def table(heading: Sequence[str], rows: Sequence[Sequence[str]], labels: int = 2) -> str:
    """The first `labels` columns are text, and the rest figures."""
    lines = [heading, *([printable(cell) for cell in row] for row in rows[:_MOST_LINES])]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text = [
        "  ".join(
            cell.ljust(widths[n]) if n < labels else cell.rjust(widths[n]) for n, cell in enumerate(line)
        ).rstrip()
        for line in lines
    ]
    return "\n".join(text + [f"and {len(rows) - _MOST_LINES:,} more"] * (len(rows) > _MOST_LINES))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _cost(counts: Counts) -> tuple[float, ...]:
    return -counts.gave_up, -counts.waited


def _cells(counts: Counts) -> Iterable[str]:
    return (f"{value:,.1f} s" if name == "waited" else f"{value:,}" for name, value in counts._asdict().items())


def _cause(resource: str, reason: ThrottlingReason, counts: Counts) -> str:
    lines = [
        printable(f"{resource or '-'} was throttled: {reason.reason}"),
        f"  cost    {counted(counts.calls, 'call')}, {counts.waited:,.1f} s of waiting, {counts.gave_up:,} given up",
        *([f"  metric  {reason.metric}"] if reason.metric else []),
        textwrap.fill(reason.advice, 100, initial_indent="  change  ", subsequent_indent=" " * 10),
    ]
    return "\n".join(lines)
