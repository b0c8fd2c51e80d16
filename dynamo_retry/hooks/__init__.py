"""The only code that knows botocore's events."""
