"""Send one workload through stock boto3 and then through the plugin, over HTTP
to a fake DynamoDB on this machine, and compare them. It needs no AWS account,
and ignores your AWS, proxy and DYNAMO_RETRY_* configuration."""

import argparse
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from importlib.util import find_spec

from dynamo_retry import parsing
from dynamo_retry.cli.mistake import Mistake
from dynamo_retry.settings import PREFIX
from dynamo_retry.telemetry.log import logger
from dynamo_retry.telemetry.report import report, table

SUMMARY = "compare stock boto3 with the plugin on a throttled table"

_SHORTEST, _USUAL, _LONGEST = 1, 12, 120


def configure(parser: argparse.ArgumentParser) -> None:
    text = f"about how long the two runs take together, from {_SHORTEST} to {_LONGEST} (default: {_USUAL})"
    parser.add_argument("--seconds", type=_seconds, default=_USUAL, help=text)


def execute(args: argparse.Namespace) -> int:
    if find_spec("moto") is None:
        raise Mistake('the demo needs moto. In a clone of the project, run: pip install ".[testing]"', 1)
    with _isolated():
        from dynamo_retry.cli.workload import CAPACITY, THREADS, Workload  # boto3 and moto are slow to import

        work = Workload(args.seconds / 2)
        print(
            f"{THREADS} threads put {work.orders} orders in a table that takes {CAPACITY} writes a second, and add 1 "
            f"to each of {work.counters} counters.\nThe network loses the reply to {work.lost} of the additions. "
            f"Both runs use boto3 {version('boto3')} and default settings.\n",
            flush=True,
        )
        stock, _ = work.measure("stock boto3", plugin=False)
        ours, stats = work.measure("dynamo_retry", plugin=True)
    rows = [(label, stock[label], ours[label]) for label in stock]
    print("", table(("", "stock boto3", "dynamo_retry"), rows, labels=1), "", sep="\n")
    print("Latency is of every call, failed ones too. A paced call waits its turn, so its median can be the higher.")
    print("An addition whose reply is lost may have been applied: boto3 sends it again; the plugin tells the caller.")
    assert stats is not None
    for pace in stats.paces:
        print(f"Learned from throttles alone: {pace.scope} is paced at {pace.rate:.0f} units/s, probing for more.")
    print("\n" + report(stats))
    return 0


def _seconds(text: str) -> float:
    try:
        if _SHORTEST <= (seconds := parsing.duration(text)) <= _LONGEST:
            return seconds
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds from {_SHORTEST} to {_LONGEST}")


@contextmanager
def _isolated() -> Iterator[None]:
    saved, level = dict(os.environ), logger.level
    for name in saved:
        if name.upper().startswith(("AWS_", "BOTO", "MOTO_", PREFIX)) or name.upper().endswith("_PROXY"):
            del os.environ[name]
    os.environ.update(dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), os.devnull))
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    logger.setLevel(logging.ERROR)  # the report says it all
    try:
        yield
    finally:
        logger.setLevel(level)
        os.environ.clear()
        os.environ.update(saved)
