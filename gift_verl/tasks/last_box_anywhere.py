"""The paper's reward: the last box counts, even inside the thinking.

Use with path=pkg://gift_verl.tasks.last_box_anywhere. It is a module rather than one of the `reward_kwargs`, which
would also be passed to a user's own reward when only the path is overridden.
"""

from gift_verl.tasks.rewards import TIME_LIMIT, grade_last_box


def compute_score(
    data_source: str,
    solution_str: str,
    ground_truth: object,
    extra_info: object = None,
    time_limit: float = TIME_LIMIT,
    **_: object,
) -> dict[str, float]:
    """Grade the last box of the whole response. The parameters are those of `rewards.compute_score`."""
    return grade_last_box(solution_str, ground_truth, time_limit)
