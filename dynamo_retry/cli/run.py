"""Run a program with the plugin enabled in it and in its child processes, then
print one report for all of them on stderr. The program's exit status, input
and output stay its own. Settings come from DYNAMO_RETRY_* variables.

Signals reach the program once. The report has the finished calls of processes
that were killed too. A program's own register() governs its calls, and your
own sitecustomize still runs.

The plugin is loaded by a sitecustomize on PYTHONPATH. So python -I, -E or -S,
a child with a cleared environment, and a Python that lacks the package all run
on stock boto3. A process of another user, or one that outlives the program,
can be missing from the report. Each process has its own pacers and LIMITS."""

import argparse
import contextlib
import os
import sys
import tempfile
from pathlib import Path

from dynamo_retry.cli import ledger, process, status
from dynamo_retry.cli.mistake import Mistake
from dynamo_retry.cli.settings import checked_environment
from dynamo_retry.settings import PREFIX
from dynamo_retry.telemetry.report import report

SUMMARY = "run an unchanged program with the plugin, and report on it"

_STARTUP = Path(__file__).with_name("startup")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [--observe] -- PROGRAM [ARGUMENT ...]"
    text = "leave every call to stock boto3, and report what the plugin would have changed"
    parser.add_argument("--observe", action="store_true", help=text)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="PROGRAM", help="Python, or whatever starts it")
    parser.epilog = "example:\n  DYNAMO_RETRY_LIMITS=orders:write=200 dynamo-retry run -- python load.py"


def execute(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not (command and command[0]):
        raise Mistake("name a program to run, as in: dynamo-retry run -- python app.py")
    observing = checked_environment().get("enabled") == "observe" or args.observe
    environ = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, (str(_STARTUP), os.environ.get("PYTHONPATH"))))}
    if observing:
        environ[f"{PREFIX}ENABLED"] = "observe"
    with tempfile.TemporaryDirectory(prefix="dynamo-retry-", ignore_cleanup_errors=True) as directory:
        try:
            with status.showing(lambda: ledger.read(directory)):
                ending = process.run(command, environ | {ledger.DIRECTORY: directory})
        except OSError as error:
            hint = f"; try: dynamo-retry run -- python {command[0]}" if command[0].endswith(".py") else ""
            message = f"cannot run {command[0]!r}: {error.strerror}{hint}"
            raise Mistake(message, 127 if isinstance(error, FileNotFoundError) else 126) from None  # as a shell does
        stats = ledger.read(directory)
    if sys.stderr:
        with contextlib.suppress(OSError):  # a closed stderr must not change the status
            os.write(2, report(stats, observing=observing).encode(errors="backslashreplace") + b"\n")
    return process.end_like(ending)
