"""A run's `metrics.jsonl`: the lines of verl's file logger, from every attempt at the run."""

import json
import re
from pathlib import Path
from statistics import mean
from typing import TypedDict

Step = dict[str, float]
VALIDATION_SCORE = re.compile(r"val-core/(.+)/[^/]+/mean@\d+")


class Line(TypedDict):
    step: int
    data: Step


def whole_lines(file: Path, start: int = 0) -> list[bytes]:
    """From byte `start` on, without a last line that is still being written or that a kill cut short."""
    if not file.exists():
        return []
    with file.open("rb") as stream:
        stream.seek(start)
        return [line for line in stream if line.endswith(b"\n")]


class KeptLog:
    """verl's file logger empties `live_file` whenever it starts, so its lines are appended to `file`."""

    def __init__(self, file: Path, live_file: Path) -> None:
        self.file, self.live_file = file, live_file
        kept, live = whole_lines(file), whole_lines(live_file)
        # After a kill, the first lines of the live file are the last ones that were kept.
        shared = next((count for count in range(len(live), 0, -1) if kept[-count:] == live[:count]), 0)
        self._kept_bytes, self._moved_bytes = sum(map(len, kept)), sum(map(len, live[:shared]))

    def move_lines(self) -> list[bytes]:
        """Append the live file's new lines, and return them."""
        fresh = whole_lines(self.live_file, self._moved_bytes)
        if fresh:
            with self.file.open("ab") as stream:
                stream.truncate(self._kept_bytes)  # drops half a line that a kill left
                written = stream.write(b"".join(fresh))
            self._kept_bytes += written
            self._moved_bytes += written
        return fresh

    def close_attempt(self) -> None:
        """Move the last lines, and leave the live file's place free for the next attempt."""
        self.move_lines()
        self.live_file.unlink(missing_ok=True)
        self._moved_bytes = 0


class RunLog(KeptLog):
    """The log of the run in `directory`."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory / "metrics.jsonl", directory / "metrics.live.jsonl")

    def collect(self) -> list[Line]:
        """Move the new lines over, and return them."""
        return [json.loads(line) for line in self.move_lines()]

    def steps(self) -> dict[int, Step]:
        """By step. Where a resumed run took a step again, the later values stand."""
        steps: dict[int, Step] = {}
        for file in (self.file, self.live_file):
            for number, text in enumerate(whole_lines(file), start=1):
                try:
                    if text.strip():
                        line = json.loads(text)
                        steps.setdefault(int(line["step"]), {}).update(line["data"])
                except (ValueError, KeyError, TypeError):
                    raise ValueError(f"Line {number} of {file} is damaged. Mend or delete that line.") from None
        return dict(sorted(steps.items()))


def validation_accuracy(step: Step) -> float | None:
    """The equal-weight mean over the validation sources, if this step validated. verl logs NaN as null."""
    scores = [value for key, value in step.items() if VALIDATION_SCORE.fullmatch(key)]
    return mean(scores) if scores and None not in scores else None
