"""`python -m dynamo_retry`."""

from dynamo_retry.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
