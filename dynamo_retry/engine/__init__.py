"""One call from start to end, with no I/O. `life.py` is the place to start."""
