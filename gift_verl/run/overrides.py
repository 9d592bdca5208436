"""What the user typed on the command line, and which parts of it are secret."""

from contextlib import suppress

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Override, QuotedString
from hydra.errors import HydraException

from gift_verl.public_settings import HIDDEN, Censor, flattened, holds_secret


def parsed_overrides(words: list[str]) -> list[Override]:
    """Those of the command line's `words` that are Hydra overrides."""
    parser, overrides = OverridesParser.create(), []
    for word in words:
        if "=" in word and not word.startswith("-"):
            with suppress(HydraException):  # Hydra reports a malformed one itself
                overrides.append(parser.parse_override(word))
    return overrides


def _settings_of(override: Override) -> dict[str, object]:
    value = override.value()
    return {override.key_or_group: _plain(value.list if isinstance(value, ChoiceSweep) else value)}


def _plain(value: object) -> object:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return value.text if isinstance(value, QuotedString) else value


def censor_for(words: list[str]) -> Censor:
    """A censor that knows the secrets among the command line's `words`."""
    censor = Censor()
    for override in parsed_overrides(words):
        censor.learn_secrets(_settings_of(override))
    for key, _, value in (word.partition("=") for word in words):  # a secret's characters may be more than Hydra takes
        censor.learn_secrets({key: value})
    return censor


def public_words(words: list[str]) -> list[str]:
    """The command line's `words`, with their secrets hidden."""
    censor, split = censor_for(words), (word.partition("=") for word in words)
    return [
        f"{key}={HIDDEN}" if value and "${" not in value and holds_secret(key, value) else censor(key + equals + value)
        for key, equals, value in split
    ]


def typed_keys() -> set[str]:
    """The dotted keys that the command line sets for this job."""
    overrides = parsed_overrides(list(HydraConfig.get().overrides.task))
    return {key for override in overrides for key in flattened(_settings_of(override))}
