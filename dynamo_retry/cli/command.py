"""Parses the command line. Each subcommand is a module with `SUMMARY`, `configure(parser)` and `execute(args)`."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from dynamo_retry.cli import demo, explain, run, settings
from dynamo_retry.cli.mistake import Mistake
from dynamo_retry.errors import SettingsError

_COMMANDS = {"demo": demo, "run": run, "settings": settings, "explain": explain}


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    parser = _parser()
    args = parser.parse_args(argv)
    if args.name is None:
        parser.print_help()
        return 0
    try:
        status: int = _COMMANDS[args.name].execute(args)
        if sys.stdout:
            sys.stdout.flush()
    except (Mistake, SettingsError) as error:
        print(f"dynamo-retry: {error}", file=sys.stderr)
        return error.status if isinstance(error, Mistake) else 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits
        return 141
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dynamo-retry",
        description="Safe retries, whole batches and throttle-aware pacing for DynamoDB.",
        epilog="For more on a command: dynamo-retry COMMAND --help",
    )
    versions = f"%(prog)s {version('dynamo-retry')} (botocore {version('botocore')})"
    parser.add_argument("--version", action="version", version=versions)
    commands = parser.add_subparsers(dest="name", title="commands", metavar="COMMAND")
    for name, command in _COMMANDS.items():
        command.configure(
            commands.add_parser(
                name,
                help=command.SUMMARY,
                description=command.__doc__,
                formatter_class=argparse.RawDescriptionHelpFormatter,
            )
        )
    return parser
