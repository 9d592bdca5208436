"""A run's `metrics.jsonl`: the lines of verl's file logger, from every attempt at the run."""

import json
import re
from pathlib import Path
from statistics import mean

Step = dict[str, float]
VALIDATION_SCORE = re.compile(r"val-core/(.+)/[^/]+/mean@\d+")


def whole_lines(file: Path) -> list[bytes]:
    """Without a last line that is still being written, or that a kill cut short."""
    return file.read_bytes().split(b"\n")[:-1] if file.exists() else []


class RunLog:
    """verl's logger truncates its file at start, so it writes to a side file, whose lines move here."""

    def __init__(self, directory: Path) -> None:
        self.file, self.live_file = directory / "metrics.jsonl", directory / "metrics.live.jsonl"
        self._known = dict.fromkeys(whole_lines(self.file))

    def collect(self) -> list[dict]:
        """Move the new lines over, and return them."""
        fresh = [line for line in whole_lines(self.live_file) if line not in self._known]
        if fresh:
            self._known |= dict.fromkeys(fresh)
            partial = self.file.with_suffix(".partial")
            partial.write_bytes(b"".join(line + b"\n" for line in self._known))
            partial.replace(self.file)
        return [json.loads(line) for line in fresh]

    def close_attempt(self) -> None:
        self.collect()
        self.live_file.unlink(missing_ok=True)

    def steps(self) -> dict[int, Step]:
        """By step. Where a resumed run took a step again, the later values stand."""
        steps: dict[int, Step] = {}
        for line in map(json.loads, [*self._known, *whole_lines(self.live_file)]):
            steps.setdefault(line["step"], {}).update(line["data"])
        return dict(sorted(steps.items()))


def validation_accuracy(step: Step) -> float | None:
    """The equal-weight mean over the validation sources, if this step validated."""
    scores = [value for key, value in step.items() if VALIDATION_SCORE.fullmatch(key)]
    return mean(scores) if scores else None
