"""One call from start to end: applies `policy` and `flow`, and feeds `telemetry`. It yields waits and never sleeps."""
