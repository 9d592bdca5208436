"""Finding a final answer in text, and comparing the answers that need no algebra."""

import re
from decimal import Decimal

_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_BRACE_OR_ESCAPE = re.compile(r"\\.|[{}]", re.DOTALL)
_WRAPPER = re.compile(r"\\(?:text(?:bf|it|rm|normal)?|math(?:bf|rm)|mbox)\s*\{([^{}]*)\}")
_SPACING = re.compile(r"\\[,;:! ]|\\q?quad|[~$]")
_NUMBER = re.compile(r"[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d*)(?:\.\d*)?")
_ROLE = re.compile(r"\b(knight|knave)s?\b", re.IGNORECASE)


def last_boxed(text: str) -> str | None:
    """The content of the last box. None if there is none, or if it is never closed."""
    boxes = list(_BOX.finditer(text))
    if not boxes:
        return None
    depth, start = 1, boxes[-1].end()
    for mark in _BRACE_OR_ESCAPE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(mark[0], 0)
        if depth == 0:
            return text[start : mark.start()].strip()
    return None


def plain(answer: str) -> str:
    """Without what only changes how it is typeset."""
    answer = answer.replace("{,}", ",").replace("\\$", "").replace("\N{MINUS SIGN}", "-")
    return _SPACING.sub("", _WRAPPER.sub(r"\1", _WRAPPER.sub(r"\1", answer))).strip().rstrip(".")


def as_number(answer: str) -> Decimal | None:
    """27.0, 025 and 1,000 are numbers."""
    text = plain(answer)
    return Decimal(text.replace(",", "")) if _NUMBER.fullmatch(text) and re.search(r"\d", text) else None


def _clauses(answer: str) -> list[tuple[list[str], str]]:
    """Each role, with the words since the role before it."""
    parts = _ROLE.split(re.sub(r"\\[a-zA-Z]+", " ", answer.replace("\\\\", " ")).casefold())
    return [(re.findall(r"[^\W\d_]+", words), role) for words, role in zip(parts[::2], parts[1::2], strict=False)]


def true_roles(ground_truth: str) -> dict[str, str]:
    """From "Ann is a knight, ..." or "Ann: knight, ...". Empty if this is no Knights-and-Knaves answer."""
    names = ([word for word in words if word not in ("is", "a")][-1:] for words, _ in _clauses(ground_truth))
    return {name[0]: role for name, (_, role) in zip(names, _clauses(ground_truth), strict=True) if name}


def has_roles(answer: str, roles: dict[str, str]) -> bool:
    """Whether every name gets its role, and no other, in any order or letter case."""
    clauses = _clauses(answer)
    if any("not" in words or "t" in words or roles.keys().isdisjoint(words) for words, _ in clauses):  # t: isn't
        return False
    return {(word, role) for words, role in clauses for word in words if word in roles} == set(roles.items())
