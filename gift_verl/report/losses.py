"""Counts the responses that verl drops because their reward, or their rollout, failed."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from gift_verl.report.log import whole_lines

TRAINING, VALIDATION = "training", "validation"
FILE_VARIABLE = "GIFT_LOSSES_FILE"  # how `gift-verl` tells the workers where it reads the losses
DEFAULT_MAX_SHARE = 0.1
REASONS_KEPT = 3


def count_lost_responses(config: DictConfig) -> None:
    """Have the run that `config` describes count its losses, unless it brings an agent loop manager of its own."""
    key = "actor_rollout_ref.rollout.agent.agent_loop_manager_class"
    if not OmegaConf.select(config, key):
        OmegaConf.update(config, key, "gift_verl.plugin.lost_responses.CountingManager", force_add=True)


@dataclass
class Round:
    """The responses of one training step, or of one validation."""

    phase: str
    step: int
    asked: int = 0
    reasons: dict[str, int] = field(default_factory=dict)

    @property
    def lost(self) -> int:
        return sum(self.reasons.values())

    def __str__(self) -> str:
        reasons = "; ".join(f"{count} x {reason}" for reason, count in self.reasons.items())
        effect = "none of which counts as right" if self.phase == VALIDATION else "which were not trained on"
        return f"Step {self.step} lost {self.lost} of {self.asked} {self.phase} responses, {effect}: {reasons}"


class Losses:
    """The rounds of one attempt at the run that `config` describes.

    One process counts, and appends each round that has losses to `file`, if there is one. Another may read them there.
    """

    def __init__(self, config: DictConfig, file: Path | None = None) -> None:
        self.file = file
        self.rounds: dict[tuple[str, int], Round] = {}
        self._max_share = config.trainer.get("max_lost_share", DEFAULT_MAX_SHARE)
        if not (isinstance(self._max_share, int | float) and 0 <= self._max_share <= 1):
            raise ValueError(f"trainer.max_lost_share must be a number from 0 to 1, not {self._max_share}.")
        self._batch = config.data.train_batch_size * config.actor_rollout_ref.rollout.n
        self._told: dict[tuple[str, int], int] = {}
        self._read_bytes = 0

    def ask(self, phase: str, step: int, responses: int) -> None:
        """Count `responses` more as asked for, in this `phase` of this `step`."""
        round_ = self.rounds.setdefault((phase, step), Round(phase, step))
        round_.asked += responses
        self._write(round_)

    def lose(self, phase: str, step: int, reason: str) -> None:
        """Count one response of this `phase` and `step` as lost for `reason`."""
        round_ = self.rounds[phase, step]
        if reason not in round_.reasons and len(round_.reasons) >= REASONS_KEPT:
            reason = "other errors"
        round_.reasons[reason] = round_.reasons.get(reason, 0) + 1
        self._write(round_)

    def _write(self, round_: Round) -> None:
        if self.file and round_.lost:
            with self.file.open("a") as stream:
                print(json.dumps(asdict(round_)), file=stream)

    def read(self) -> None:
        """Take in what the counting process has written since the last look."""
        for line in whole_lines(self.file, self._read_bytes) if self.file else []:
            self._read_bytes += len(line)
            round_ = Round(**json.loads(line))
            self.rounds[round_.phase, round_.step] = round_

    def delete_file(self) -> None:
        """The file belongs to one attempt."""
        if self.file:
            self.file.unlink(missing_ok=True)

    def news(self, up_to_step: float = float("inf")) -> list[str]:
        """A sentence for each round, as far as `up_to_step`, with losses that have not been told yet."""
        untold = {
            key: round_
            for key, round_ in self.rounds.items()
            if round_.step <= up_to_step and round_.lost > self._told.get(key, 0)
        }
        self._told |= {key: round_.lost for key, round_ in untold.items()}
        return [str(round_) for round_ in untold.values()]

    def reason_to_stop(self) -> str | None:
        """Why the run must stop, if two of its last three steps, or validations, lost more than the allowed share."""
        for phase in (TRAINING, VALIDATION):
            recent = [round_ for round_ in self.rounds.values() if round_.phase == phase][-3:]
            bad = [round_ for round_ in recent if round_.lost > self._max_share * round_.asked]
            # A trainer that replaces what it lost never finishes the step if all is lost.
            stuck = phase == TRAINING and any(round_.lost >= 2 * self._batch for round_ in bad)
            if len(bad) >= 2 or stuck:
                return (
                    f"It keeps losing more than {self._max_share:.0%} of its responses. {bad[-1]}. Mend the cause, "
                    "or allow a larger share with +trainer.max_lost_share."
                )
        return None
