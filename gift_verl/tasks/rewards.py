"""The default reward, 1 or 0 for the last box after the thinking. Use with path=pkg://gift_verl.tasks.rewards."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from gift_verl.rows import as_text
from gift_verl.tasks.answers import accepted_answers, last_boxed
from gift_verl.tasks.equivalence import Checkers
from gift_verl.tasks.marking import is_right, one_value
from gift_verl.tasks.roles import stated_roles
from gift_verl.tasks.thinking import CLOSE, OPEN, after_thinking

if TYPE_CHECKING:
    from omegaconf import DictConfig
    from transformers import PreTrainedTokenizerBase

TIME_LIMIT = 5.0
_CHECKERS = Checkers()


def compute_score(
    data_source: str,
    solution_str: str,
    ground_truth: object,
    extra_info: object = None,
    time_limit: float = TIME_LIMIT,
    prompt_opens_thinking: bool = False,
    **_: object,
) -> dict[str, float]:
    """Grade the last box that follows the thinking. verl calls this for each response.

    Args:
        data_source: The row's benchmark, which makes no difference here.
        solution_str: verl's name for the response.
        ground_truth: Text, a number, or a list whose items are all needed.
        extra_info: The row's other fields, which make no difference here.
        time_limit: Seconds that algebra may take. A check that runs out of time scores 0 and sets `timeout`.
        prompt_opens_thinking: Whether the chat template ends the prompt inside <think>. `fit_to_template` sets it.
    """
    return grade_last_box(after_thinking(solution_str, prompt_opens_thinking), ground_truth, time_limit)


def grade_last_box(text: str, ground_truth: object, time_limit: float) -> dict[str, float]:
    """Grade the last box of `text` against `ground_truth`, giving algebra `time_limit` seconds."""
    given, algebra = last_boxed(text), partial(_CHECKERS.equivalent, seconds=time_limit)
    verdicts = []
    for expected in accepted_answers(_truth_text(ground_truth)):
        verdicts.append(is_right(given, last_boxed(expected) or expected, algebra) if given else False)
        if verdicts[-1]:
            return {"score": 1.0, "acc": 1.0, "timeout": 0.0}
    return {"score": 0.0, "acc": 0.0, "timeout": float(None in verdicts)}


def _truth_text(ground_truth: object) -> str:
    if hasattr(ground_truth, "tolist"):  # pandas reads a list as an array
        ground_truth = ground_truth.tolist()
    if isinstance(ground_truth, list | tuple):
        items = [as_text(item) for item in ground_truth]
        return items[0] if one_value(items) else ", ".join(items)
    if isinstance(ground_truth, Mapping):  # Logic-RL keeps the roles beside the puzzle's statements
        return next(filter(stated_roles, map(as_text, ground_truth.values())), as_text(ground_truth))
    return as_text(ground_truth)


def fit_to_template(config: "DictConfig", tokenizer: "PreTrainedTokenizerBase") -> None:
    """Tell this reward, if verl's `config` uses it, that the chat template of `tokenizer` opens <think> itself.

    verl shows a reward only the response. Under such a template, thinking that was cut off holds no tag at all, and
    would pass for a reply. A value that the user has set stays.
    """
    from omegaconf import OmegaConf

    key = "reward.custom_reward_function"
    if OmegaConf.select(config, f"{key}.path") != f"pkg://{__name__}":
        return
    setting = f"{key}.reward_kwargs.prompt_opens_thinking"
    if OmegaConf.select(config, setting) is not None:
        return
    template_kwargs = {**config.data.get("apply_chat_template_kwargs", {}), "tokenize": False}
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": "?"}], **{**template_kwargs, "add_generation_prompt": True}
    )
    # verl drops special tokens from the response, so a closing tag that is one never reaches the reward.
    close_is_seen = CLOSE in tokenizer.decode(tokenizer.encode(CLOSE), skip_special_tokens=True)
    if prompt.rstrip().endswith(OPEN) and close_is_seen:
        OmegaConf.update(config, setting, True, force_add=True)
