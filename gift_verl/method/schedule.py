"""Coverage (kappa): the share of a sub-batch's valid tokens that the teacher may teach."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from numbers import Real


def coverage_ratio(step: int, hold_steps: int = 10, exit_step: int = 78) -> Fraction:
    """The coverage at a step, as an exact fraction.

    Args:
        step: The trainer's step, counted from 1.
        hold_steps: Coverage is 1 through this step.
        exit_step: From there it falls linearly, and reaches 0 at this step.
    """
    for name, value, least in (("step", step, 1), ("hold_steps", hold_steps, 0), ("exit_step", exit_step, 1)):
        if not (isinstance(value, Real) and value >= least and value % 1 == 0):
            raise ValueError(f"{name} must be a whole number of at least {least}, got {value!r}")
    if exit_step <= hold_steps:
        raise ValueError(f"exit_step ({exit_step}) must be greater than hold_steps ({hold_steps})")
    return min(max(Fraction(int(exit_step - step), int(exit_step - hold_steps)), Fraction(0)), Fraction(1))


# Other shapes, for baselines and ablations, each as a function of the linear coverage.
SCHEDULES: dict[str, Callable[[Fraction], Fraction]] = {
    "linear": lambda linear: linear,
    "cosine": lambda linear: exact_coverage((1 - math.cos(math.pi * linear)) / 2),
    "step": lambda linear: Fraction(linear > 0),
    "constant": lambda linear: Fraction(1),
    "none": lambda linear: Fraction(0),
}


def exact_coverage(coverage: Fraction | float) -> Fraction:
    """A float stands for the nearest simple fraction, so that 0.29 of 100 tokens is 29."""
    if not (isinstance(coverage, Real) and 0 <= float(coverage) <= 1):
        raise ValueError(f"coverage must be a number from 0 to 1, got {coverage!r}")
    return coverage if isinstance(coverage, Fraction) else Fraction(float(coverage)).limit_denominator(10**6)


@dataclass
class CoverageScheduler:
    """Follows a trainer's step. Read `coverage` during an update, and call `on_update_end` after it.

    An update is all the training on one batch of rollouts, however many optimiser steps that takes.

    Args:
        schedule: Gives the coverage at a step.
        step: The step to start at, counted from 1.
        updates_per_step: How many updates the trainer logs as one step.
    """

    schedule: Callable[[int], Fraction] = coverage_ratio
    step: int = 1
    updates_per_step: int = 1
    _updates_done: int = field(default=0, init=False)

    @property
    def coverage(self) -> Fraction:
        return self.schedule(self.step)

    @property
    def in_last_update_of_step(self) -> bool:
        return self._updates_done == self.updates_per_step - 1

    @property
    def in_mid_step(self) -> bool:
        return self._updates_done > 0

    def on_update_end(self) -> None:
        steps, self._updates_done = divmod(self._updates_done + 1, self.updates_per_step)
        self.step += steps

    def on_resume(self, finished_step: int) -> None:
        """Go on with the step after `finished_step`."""
        self.step, self._updates_done = max(self.step, finished_step + 1), 0
