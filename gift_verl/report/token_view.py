"""The page that shows which tokens are taught, and why."""

from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from gift_verl.public_settings import Censor
from gift_verl.report.pages import write_page
from gift_verl.report.token_records import RecordedResponse, TokenRecord
from gift_verl.report.verdict import Comparison, Verdict


@dataclass(frozen=True)
class ShownResponse:
    """One response, with its `number` on the page, counted from 1."""

    number: int
    recorded: RecordedResponse

    @property
    def conflicts(self) -> int:
        return sum(a < 0 for a in self.recorded["a"])

    @property
    def can_be_taught(self) -> bool:
        return max(self.recorded["rank"]) >= 0

    @property
    def has_rl_gradient(self) -> bool:
        return any(self.recorded["a"]) or any(self.recorded["b"])

    @property
    def mark(self) -> str:
        """Right or wrong. A record from training has only the advantage, which compares it with its group."""
        accuracy, advantage = self.recorded.get("accuracy"), self.recorded["advantage"]
        if accuracy is None:
            return (
                "above its group" if advantage > 0 else "below its group" if advantage < 0 else "level with its group"
            )
        return "right" if accuracy >= 1 else "wrong" if accuracy <= 0 else "partly right"


def write_token_view(
    record: TokenRecord, out: Path, comparison: Comparison | None = None, censor: Censor | None = None
) -> None:
    """Write the page.

    Args:
        record: The scored responses.
        out: The file to write.
        comparison: How the teacher did beside the student, if it was asked too.
        censor: Takes secrets out of the prompts, which may quote a reward's feedback. By default, the environment's.
    """
    responses = [ShownResponse(number, one) for number, one in enumerate(record["responses"], 1)]
    by_prompt = groupby(responses, lambda one: (one.recorded.get("group"), one.recorded["student_prompt"]))
    tokens = [{key: value for key, value in one.items() if not key.endswith("_prompt")} for one in record["responses"]]
    write_page(
        "token_view.html",
        out,
        record=record,
        responses=responses,
        groups=[list(group) for _, group in by_prompt],
        comparison=comparison,
        verdict=comparison.verdict if comparison else _verdict_on_training(responses),
        public=censor or Censor(),
        for_script={"coverage": record["coverage"], "texts": record["texts"], "responses": tokens},
    )


def _verdict_on_training(responses: list[ShownResponse]) -> Verdict:
    """A record has none of the teacher's own responses, so this says only how its gradient lies to the reward's."""
    untaught = sum(not one.recorded["teacher_prompt"] for one in responses)
    reason = f"For {untaught} of the {len(responses)} responses there was nothing to show it. " if untaught else ""
    reason += "To see whether the teacher answers better than the student, run gift-verl inspect without --records."
    compared = [one for one in responses if one.has_rl_gradient]
    if not any(one.can_be_taught for one in responses):
        return Verdict("bad", "The teacher taught nothing in these responses.", reason)
    if not compared:
        return Verdict("unclear", "There is no RL gradient here to compare the teacher's with.", reason)
    conflicts, tokens = sum(one.conflicts for one in compared), sum(sum(one.recorded["valid"]) for one in compared)
    return Verdict("unclear", f"The teacher conflicts with the RL gradient at {conflicts} of {tokens} tokens.", reason)
