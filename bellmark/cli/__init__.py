"""The `bellmark` command. Results go to stdout, and everything else to stderr.

The exit status is 0 on success, 1 if some work failed, 2 for bad input and 130 after Ctrl-C.
"""

import signal
import threading
from collections.abc import Sequence

INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, by default the one in `sys.argv`, and return its exit status."""
    # Ctrl-C waits for the imports, in which libraries turn it into other errors or print it.
    interrupts: list[int] = []
    defers = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
    if defers:
        signal.signal(signal.SIGINT, lambda number, _: interrupts.append(number))
    try:
        from bellmark.cli.app import run_command
    finally:
        if defers:
            signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return INTERRUPTED if interrupts else run_command(arguments)
    except KeyboardInterrupt:
        return INTERRUPTED
