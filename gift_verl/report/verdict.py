"""Whether a teacher is worth training with, judged from a few responses of its own and of the student."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import fmean, pvariance
from typing import Literal, NamedTuple

RUNS_ON_MARGIN = 0.1  # by how much less often than the student the teacher may stop
STANDARD_ERRORS = 2  # a smaller lead in accuracy may be chance


class Verdict(NamedTuple):
    kind: Literal["good", "unclear", "bad"]
    headline: str
    reason: str


@dataclass(frozen=True)
class Outcome:
    """How one side did."""

    accuracies: Sequence[float]  # one for each response
    stopped: float  # the share of the responses that ended before the length limit
    length: float  # their mean, in tokens

    @property
    def accuracy(self) -> float:
        return fmean(self.accuracies)


@dataclass(frozen=True)
class Comparison:
    """The student and the teacher, with as many responses each to the same prompts."""

    student: Outcome
    teacher: Outcome
    nothing_to_show: int  # the student's responses for which the teacher got the plain question, and teaches nothing

    @property
    def responses(self) -> int:
        return len(self.student.accuracies)

    @property
    def verdict(self) -> Verdict:
        kind, headline, reason = self._judgement()
        if 0 < self.nothing_to_show < self.responses:
            reason += (
                f" For {self.nothing_to_show} of the {self.responses} responses there was nothing to show it, so they "
                "would not be taught."
            )
        return Verdict(kind, headline, reason)

    def _judgement(self) -> Verdict:
        student, teacher = self.student, self.teacher
        scores = f"It is right in {teacher.accuracy:.0%} of its responses, and the student in {student.accuracy:.0%}."
        lead = teacher.accuracy - student.accuracy
        error = sqrt((pvariance(teacher.accuracies) + pvariance(student.accuracies)) / self.responses)
        if self.nothing_to_show == self.responses:
            reason = (
                f"There was nothing to show the teacher for any of the {self.responses} responses. A sibling needs a "
                "correct response in the group. Add another source to gift.teacher.show, or raise --groups."
            )
            return Verdict("bad", "Nothing would be taught.", reason)
        if max(student.stopped, teacher.stopped) < 0.5:
            reason = "Most responses run on to the length limit. Raise --max-new-tokens."
            return Verdict("unclear", "The teacher cannot be judged yet.", f"{reason} {scores}")
        if teacher.stopped < student.stopped - RUNS_ON_MARGIN:
            reason = (
                f"It stops before the limit in {teacher.stopped:.0%} of its responses, and the student in "
                f"{student.stopped:.0%}. The student would learn that from it. Change what it is shown."
            )
            return Verdict("bad", "The teacher runs on.", f"{reason} {scores}")
        if lead <= 0:
            advice = "Try harder prompts." if student.accuracy >= 1 else "Change what it is shown, or the model."
            return Verdict("bad", "The teacher is no more accurate than the student.", f"{scores} {advice}")
        if lead < STANDARD_ERRORS * error:
            return Verdict("unclear", "The teacher is ahead, but that may be chance.", f"{scores} Raise --groups.")
        return Verdict("good", "This teacher is worth training with.", f"{scores} It does not run on.")
