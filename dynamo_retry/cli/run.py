"""Run a program with the plugin enabled in it and in its child processes, then
print one report for all of them on stderr. The program's exit status, input
and output stay its own. Settings come from DYNAMO_RETRY_* variables."""

import argparse
import contextlib
import os
import sys
import tempfile
from pathlib import Path

from dynamo_retry.cli import process
from dynamo_retry.cli.mistake import Mistake
from dynamo_retry.cli.settings import checked_environment
from dynamo_retry.telemetry import ledger
from dynamo_retry.telemetry.report import report
from dynamo_retry.telemetry.stats import merged
from dynamo_retry.telemetry.stream import RUN_DIRECTORY

SUMMARY = "run an unchanged program with the plugin, and report on it"

_STARTUP = Path(__file__).with_name("startup")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] -- PROGRAM [ARGUMENT ...]"
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="PROGRAM", help="Python, or whatever starts it")
    parser.epilog = "example:\n  DYNAMO_RETRY_LIMITS=orders:write=200 dynamo-retry run -- python load.py"


def execute(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not (command and command[0]):
        raise Mistake("name a program to run, as in: dynamo-retry run -- python app.py")
    checked_environment()
    path = os.pathsep.join(filter(None, (str(_STARTUP), os.environ.get("PYTHONPATH"))))
    with tempfile.TemporaryDirectory(prefix="dynamo-retry-", ignore_cleanup_errors=True) as directory:
        try:
            status = process.run(command, {**os.environ, "PYTHONPATH": path, RUN_DIRECTORY: directory})
        except OSError as error:
            hint = f"; try: dynamo-retry run -- python {command[0]}" if command[0].endswith(".py") else ""
            message = f"cannot run {command[0]!r}: {error.strerror}{hint}"
            raise Mistake(message, 127 if isinstance(error, FileNotFoundError) else 126) from None  # as a shell does
        stats = merged(ledger.read(directory))
    if sys.stderr:
        with contextlib.suppress(OSError):  # a closed stderr must not change the status
            os.write(2, report(stats).encode(errors="backslashreplace") + b"\n")
    return process.end_like(status)
