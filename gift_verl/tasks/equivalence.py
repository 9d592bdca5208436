"""math-verify in child processes, because only a process can be stopped in the middle of a computation."""

import json
import os
import queue
import subprocess
import sys

MAX_CHECKERS = 4


class Checkers:
    """Safe to call from any thread. A child starts when first needed, and again after it was stopped."""

    def __init__(self, size: int = min(os.cpu_count() or 1, MAX_CHECKERS)) -> None:
        self._idle: queue.LifoQueue[subprocess.Popen[str] | None] = queue.LifoQueue()
        for _ in range(size):
            self._idle.put(None)

    def equivalent(self, given: str, expected: str, seconds: float) -> bool | None:
        """Whether the formulas `given` and `expected` mean the same, or None if that takes over `seconds`."""
        child = self._idle.get()
        try:
            if child is None or child.poll() is not None:
                command = [sys.executable, "-m", "gift_verl.tasks.algebra"]
                child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            print(json.dumps([given, expected, seconds]), file=child.stdin, flush=True)
            assert child.stdout is not None
            if reply := child.stdout.readline():
                return json.loads(reply)
            child.communicate()
            if child.returncode > 0:  # not a signal: the checker itself is broken, and every answer would score 0
                raise RuntimeError(f"The math-verify process exited with status {child.returncode}.")
            return None
        finally:
            self._idle.put(child)
