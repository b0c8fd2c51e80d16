"""The `dynamo-retry` command."""

from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    from dynamo_retry.cli import command  # every process under `run` imports this package, only for its ledger

    return command.main(argv)
