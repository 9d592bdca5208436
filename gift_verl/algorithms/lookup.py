"""From `gift.algorithm` to an algorithm: a file of this folder by its name, or any class by its import path."""

import inspect
from importlib import import_module
from pathlib import Path

from gift_verl.algorithms.ablations import Ablation
from gift_verl.algorithms.base import Algorithm
from gift_verl.algorithms.gift import Gift
from gift_verl.algorithms.opsd import Opsd
from gift_verl.config.group import imported
from gift_verl.config.settings import GiftSettings

BUILT_IN = sorted({file.stem for file in Path(__file__).parent.glob("[a-z]*.py")} - {"ablations", "base", "lookup"})
OPSD_PRESET = {"schedule": "constant", "rl_while_teaching": False}


def algorithm_for(settings: GiftSettings) -> Algorithm:
    kind = _class_named(settings.algorithm)
    departures = settings.ablation.changed | ({} if settings.score == "gift" else {"score": settings.score})
    is_opsd_preset = kind is Opsd and departures == OPSD_PRESET | {"kl_term_cap": settings.ablation.kl_term_cap}
    if not departures or is_opsd_preset:
        algorithm = kind(settings)
    elif kind in (Gift, Opsd):
        algorithm = Ablation(settings)
    else:
        name = next(iter(departures))
        setting = "gift.score" if name == "score" else f"gift.ablation.{name}"
        raise ValueError(
            f"{setting} changes GIFT's selection, which gift.algorithm={settings.algorithm} lacks. Unset it."
        )
    if algorithm.name == Gift.label and type(algorithm) is not Gift:
        raise ValueError(f"gift.algorithm={settings.algorithm} is not GIFT itself. Give its class a label of its own.")
    return algorithm


def _class_named(name: str) -> type[Algorithm]:
    if name in BUILT_IN:
        module = import_module(f"{__package__}.{name}")
        classes = inspect.getmembers(module, inspect.isclass)
        return next(kind for _, kind in classes if issubclass(kind, Algorithm) and kind.__module__ == module.__name__)
    kind = imported("gift.algorithm", name, BUILT_IN, "a class")
    if not (inspect.isclass(kind) and issubclass(kind, Algorithm)):
        raise ValueError(f"gift.algorithm={name} must be a subclass of gift_verl.algorithms.base.Algorithm.")
    if inspect.isabstract(kind) or not hasattr(kind, "label"):
        raise ValueError(f"gift.algorithm={name} must define both `label` and `loss`.")
    return kind
