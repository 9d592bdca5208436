"""Finds, for a response, a correct response to the same prompt."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

# A whole thought; or the end of one that the chat template opened in the prompt.
THOUGHT = re.compile(r"<think>.*?</think>|\A(?:(?!<think>).)*?</think>", re.DOTALL)


class CorrectResponse(NamedTuple):
    group: str  # the same for all responses to one prompt
    number: int  # tells the responses of a group apart
    text: str


def without_thinking(response: str) -> str:
    return THOUGHT.sub("", response).strip() if "</think>" in response else response.strip()


class Siblings:
    def __init__(self, correct: Iterable[CorrectResponse] = ()) -> None:
        """`correct` is in the order of the batch."""
        self._by_group: dict[str, list[CorrectResponse]] = defaultdict(list)
        for response in correct:
            if response.text:
                self._by_group[response.group].append(response)

    def of(self, group: str, number: int) -> str:
        """The text of the group's first correct response other than this one, or an empty text if there is none."""
        return next((other.text for other in self._by_group[group] if other.number != number), "")
