"""Runs a program so that, to whoever started us, we seem to be that program: same signals, same ending."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence

# Ctrl-C goes to the whole process group, so the program has it already, and a second one would cut its clean-up short.
# `kill` may go to us alone. A bystander in the group can tell which it was: it passes on what it did not get itself.
_RELAY = """
import os, signal, sys
program = int(sys.argv[1])
for (number,) in iter(lambda: os.read(0, 1), b""):
    shared = number in signal.sigpending() and signal.sigwait([number])
    if not shared or os.getpgid(program) != os.getpgrp():
        os.kill(program, number)
"""


def run(command: Sequence[str], environ: Mapping[str, str]) -> int:
    """The exit status, or the negated signal that ended it."""
    if sys.platform == "win32":  # the console gives Ctrl-C to every process
        signal.signal(signal.SIGINT, lambda *_: None)
        return subprocess.call(command, env=environ)
    wanted = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
    numbers = [number for number in wanted if signal.getsignal(number) != signal.SIG_IGN]  # `nohup` must hold
    with _signals_piped(numbers) as pipe:
        program = subprocess.Popen(command, env=environ, close_fds=False)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)  # the relay inherits this
        try:
            relay = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _RELAY, str(program.pid)],
                stdin=pipe,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        status = program.wait()
        relay.kill()
        relay.wait()
    return status


def end_like(status: int) -> int:
    """Dies of the same signal, if there was one: a shell's loop stops on Ctrl-C only then."""
    if status >= 0 or sys.platform == "win32":
        return status
    import resource  # not on Windows

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core would replace the program's
    with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
        signal.signal(-status, signal.SIG_DFL)
    signal.raise_signal(-status)
    return 128 - status  # a container's first process survives it


@contextlib.contextmanager
def _signals_piped(numbers: Sequence[int]) -> Iterator[int]:
    """Gives a pipe that has one byte for each signal."""
    reader, writer = os.pipe()
    before = {number: signal.signal(number, lambda got, _: os.write(writer, bytes([got]))) for number in numbers}
    try:
        yield reader
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        os.close(reader)
        os.close(writer)
