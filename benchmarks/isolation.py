"""Keeps a benchmark away from the user's AWS account and settings."""

import os


def isolate() -> None:
    for name in list(os.environ):
        if name.upper().startswith(("AWS_", "DYNAMO_RETRY_")) or name.upper().endswith("_PROXY"):
            del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID="testing",
        AWS_SECRET_ACCESS_KEY="testing",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    )
