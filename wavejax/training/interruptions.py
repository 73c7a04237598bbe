"""Turns Ctrl-C and SIGTERM into a request to stop at the end of a step."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def defer_signals() -> Iterator[list[int]]:
    """Appends the first signal to the yielded list. A second one reaches the original handler."""
    received: list[int] = []
    is_main_thread = threading.current_thread() is threading.main_thread()
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()

    def restore_handlers() -> None:
        for number, handler in original_handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def record_signal(number: int, _: object) -> None:
        received.append(number)
        restore_handlers()

    original_handlers = {number: signal.getsignal(number) for number in signal_numbers}
    for number in signal_numbers:
        signal.signal(number, record_signal)
    try:
        yield received
    finally:
        restore_handlers()


def make_exit_exception(number: int) -> BaseException:
    """Returns the exception that ends the program as signal `number` would have."""
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
