"""math-verify in child processes, because only a process can be stopped in the middle of a computation."""

import json
import os
import queue
import signal
import subprocess
import sys
from contextlib import suppress

MAX_CHECKERS = 4


class Checkers:
    """Safe to call from any thread. A child starts when first needed, and again after it was stopped."""

    def __init__(self, size: int = min(os.cpu_count() or 1, MAX_CHECKERS)) -> None:
        self._idle: queue.LifoQueue[subprocess.Popen | None] = queue.LifoQueue()
        for _ in range(size):
            self._idle.put(None)

    def equivalent(self, expected: str, given: str, seconds: float) -> bool | None:
        """None if the check ran out of time."""
        child = self._idle.get()
        try:
            if child is None or child.poll() is not None:
                command = [sys.executable, "-m", __name__]
                child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            print(json.dumps([expected, given, seconds]), file=child.stdin, flush=True)
            assert child.stdout is not None
            if reply := child.stdout.readline():
                return json.loads(reply)
            child.communicate()
            if child.returncode > 0:  # not a signal: the checker itself is broken, and every answer would score 0
                raise RuntimeError(f"The math-verify process exited with status {child.returncode}.")
            return None
        finally:
            self._idle.put(child)


def _serve() -> None:
    import logging

    from math_verify import parse, verify

    logging.disable()  # math-verify warns that its own time limit is off
    replies, sys.stdout = sys.stdout, sys.stderr

    def parsed(answer: str) -> list:
        return parse(f"\\boxed{{{answer}}}", parsing_timeout=None)

    verify(parsed("x/2"), parsed("0.5x"), timeout_seconds=None)  # the first call builds the parser
    for line in sys.stdin:
        expected, given, seconds = json.loads(line)
        signal.setitimer(signal.ITIMER_REAL, seconds)  # no handler is set, so the kernel ends the process
        verdict = verify(parsed(expected), parsed(given), timeout_seconds=None)
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(json.dumps(bool(verdict)), file=replies, flush=True)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        _serve()
