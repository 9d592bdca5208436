"""What the teacher is shown for one response: the first of `gift.teacher.show` that exists for it."""

from dataclasses import dataclass

from gift_verl.config.teacher import VARIABLE_OF, Source, TeacherSettings
from gift_verl.rows import Row, as_text, field_at


@dataclass(frozen=True)
class RolloutTexts:
    """What exists only once a step's responses are graded. Either may be empty."""

    sibling: str = ""  # another response to the same prompt, which was correct
    feedback: str = ""  # what the reward function said of this response


NO_ROLLOUT_TEXTS = RolloutTexts()


@dataclass(frozen=True)
class Shown:
    source: Source
    long_text: str = ""  # the solution, sibling or feedback, which is cut if the prompt is too long
    answer: str = ""

    def variables(self, long_text: str) -> dict[str, str]:
        """The template's variables, with `long_text` in its place."""
        return {"solution": "", VARIABLE_OF[self.source]: long_text, "answer": self.answer}


def choose(settings: TeacherSettings, row: Row, rollout: RolloutTexts) -> Shown | None:
    """None if the row has nothing to show. The reference answer goes only with the reference solution, or alone."""
    answer = as_text(field_at(row, settings.answer_key))
    for source in settings.sources:
        if source == "solution" and (solution := as_text(field_at(row, settings.solution_key))):
            return Shown(source, solution, answer)
        if source == "answer" and answer:
            return Shown(source, answer=answer)
        if source == "sibling" and rollout.sibling:
            return Shown(source, rollout.sibling)
        if source == "feedback" and rollout.feedback:
            return Shown(source, rollout.feedback)
        if source == "nothing":
            return Shown(source)
    return None
