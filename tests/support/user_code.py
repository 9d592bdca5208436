"""What a user might bring: a dataset class, a reward function and an agent loop."""

from verl.experimental.agent_loop.single_turn_agent_loop import SingleTurnAgentLoop
from verl.utils.dataset.rl_dataset import RLHFDataset

TOOL_REPLY = [30, 31, 32]


class HintedDataset(RLHFDataset):
    def __getitem__(self, item):
        row = super().__getitem__(item)
        return row | {"hint": f"double {row['index']}"}


def compute_score(solution_str, **_):
    return {"score": float(len(solution_str) % 2), "acc": 0.0, "timeout": 1.0}


class ToolTurnLoop(SingleTurnAgentLoop):
    """Puts a tool's reply after the first token of each response."""

    async def run(self, sampling_params, **kwargs):
        output = await super().run({**sampling_params, "max_tokens": 4}, **kwargs)
        output.response_ids[1:1] = TOOL_REPLY
        output.response_mask[1:1] = [0] * len(TOOL_REPLY)
        output.response_logprobs[1:1] = [0.0] * len(TOOL_REPLY)
        return output


def surprise(tokens):
    """A score: the least likely sampled tokens first."""
    return -tokens.student.action_log_probs


def surprise_with_gaps(tokens):
    scores = surprise(tokens)
    scores[::3] = float("nan")
    return scores


def with_feedback(solution_str, extra_info, **_):
    """Mixed rewards for even rows, and for odd ones none, but feedback."""
    is_even = extra_info["index"] % 2 == 0
    return {"score": float(is_even and len(solution_str) % 4 > 0), "feedback": "" if is_even else "Try again."}
