"""Where a response's thinking ends and its reply begins."""

OPEN, CLOSE = "<think>", "</think>"


def after_thinking(response: str, prompt_opens_thinking: bool = False) -> str:
    """Return what follows the thinking in `response`, which is nothing if the thinking never ends.

    `prompt_opens_thinking` says that the chat template wrote the opening tag, so that the response starts inside it.
    """
    _, closed, reply = response.rpartition(CLOSE)
    return "" if OPEN in reply or (prompt_opens_thinking and not closed) else reply
