"""Send three workloads through stock boto3 and then through the plugin, over HTTP
to a fake DynamoDB on this machine, and compare them. It needs no AWS account,
and ignores your AWS, proxy and DYNAMO_RETRY_* configuration."""

import argparse
import logging
import os
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from importlib.util import find_spec

from dynamo_retry import parsing
from dynamo_retry.cli.mistake import Mistake
from dynamo_retry.settings import PREFIX
from dynamo_retry.telemetry.log import logger
from dynamo_retry.telemetry.report import report, table

SUMMARY = "compare stock boto3 with the plugin on a fake DynamoDB"

_SHORTEST, _USUAL, _LONGEST = 1, 18, 120
_WIDTH = 100


def configure(parser: argparse.ArgumentParser) -> None:
    text = f"about how long the runs take together, from {_SHORTEST} to {_LONGEST} (default: {_USUAL})"
    parser.add_argument("--seconds", type=_seconds, default=_USUAL, help=text)


def execute(args: argparse.Namespace) -> int:
    if find_spec("moto") is None:
        raise Mistake('the demo needs moto. In a clone of the project, run: pip install ".[testing]"', 1)
    with _isolated():
        from dynamo_retry.cli.workload import measure, scenes  # boto3 and moto are slow to import

        print(f"Every run uses boto3 {version('boto3')} and default settings. Latency is of failed calls too.")
        for scene in scenes(args.seconds):
            print("", textwrap.fill(scene.story, _WIDTH), "", sep="\n", flush=True)
            stock, _ = measure(scene, "stock boto3", plugin=False)
            ours, stats = measure(scene, "dynamo_retry", plugin=True)
            rows = [(label, stock[label], ours[label]) for label in stock]
            figures = table(("", "stock boto3", "dynamo_retry"), rows, labels=1)
            print("", figures, "", textwrap.fill(scene.moral, _WIDTH), sep="\n")
    assert stats is not None
    print("\nThe plugin's report on the last run:\n\n" + report(stats))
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
