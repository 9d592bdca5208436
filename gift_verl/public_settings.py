"""The one way in which settings are written out: with no secret, and no value from the environment."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import InterpolationResolutionError, MissingMandatoryValue, OmegaConfBaseException

Settings = dict[str, object]

HIDDEN = "<hidden>"
SHORTEST_CENSORED = 6  # a shorter value, such as 8 or true, cannot be told from the other words of a text
FROM_ENVIRONMENT = re.compile(r"\$\{\s*oc\.env:\s*['\"]?(\w+)")

_SECRET_NAME = re.compile(
    r"secret|passw(or)?d|passphrase|credential|(api|access|private)_?key"
    r"|(^|_)(keys?|token|auth|authorization|bearer|cookie|pat|pwd|dsn|webhook)(_?\d+)?$|(api|access|auth)_?tokens?$"
)
# A "key" may also name a field of the data, and a "token" may be a piece of text.
_HARMLESS_NAME = re.compile(
    r"(prompt|question|solution|answer|image|video|audio|fn|teacher|score|reward|label|metric)_keys?$"
    r"|(bos|eos|pad|unk|sep|mask|start|end|stop|think|special|per)_token$|^pwd$"
)
_TOOL_VARIABLE = re.compile(r"(CUDA|GLOO|HF|NCCL|OMP|PYTORCH|RAY|TORCH|VERL|VLLM)_")
_SECRET_SHAPE = re.compile(
    r"(?<=://)[^/\s@'\"]+(?=@)"  # the user and password of a URL
    r"|(?<=Bearer )[\w.~+/=-]{8,}"
    r"|\b(sk-|hf_|gh[pousr]_)(?=[\w-]*[A-Z\d])[A-Za-z\d-][\w-]{19,}"
)
_SECRET_IN_URL = re.compile(r"(?i)([?&][\w-]*(?:key|token|secret|password|sig|signature)=)[^&\s'\"]+")


def is_secret(key: str) -> bool:
    """Whether the name of the setting or variable `key`, or of a section that it is in, says that it is a secret."""
    names = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", key).lower().split(".")
    return any(_SECRET_NAME.search(name) and not _HARMLESS_NAME.search(name) for name in names)


def holds_secret(key: str, value: object) -> bool:
    """Whether `value` must be hidden, as that of the setting with the dotted `key`."""
    if value is None or isinstance(value, bool):
        return False
    # The workers' variables are where keys go, under any name. Only a switch, a path or a tool's option is safe.
    variable, text = key.partition(".env_vars.")[2], str(value)
    safe = len(text) < SHORTEST_CENSORED or text.startswith("/") or _TOOL_VARIABLE.match(variable)
    return is_secret(key) or bool(variable and not safe)


class Censor:
    """Takes secrets out of any text. It starts with those of this process's environment, and learns more."""

    def __init__(self) -> None:
        self._stand_ins: dict[str, str] = {}
        for name, value in os.environ.items():
            if is_secret(name):
                self._add(value, f"${name}")

    def learn_secrets(self, settings: object) -> "Censor":
        """Learn the secrets among `settings`, which are nested dicts and lists."""
        for key, value in _scalars(settings):
            if holds_secret(key, value) and "${" not in str(value) and value != HIDDEN:
                self._add(str(value), HIDDEN)
        return self

    def learn(self, config: DictConfig) -> "Censor":
        """Learn the secrets of `config`, and all that it takes from the environment."""
        for _, value in _scalars(OmegaConf.to_container(config)):
            for name in FROM_ENVIRONMENT.findall(str(value)):
                self._add(os.environ.get(name, ""), f"${name}")
        return self.learn_secrets(_resolved(config))

    def _add(self, value: str, stand_in: str) -> None:
        # Python prints a value with its special characters escaped, and a log is censored line by line.
        for form in (value, repr(value)[1:-1], *value.splitlines()):
            if len(form.strip()) >= SHORTEST_CENSORED:
                self._stand_ins.setdefault(form, stand_in)

    def __call__(self, text: str) -> str:
        for value in sorted(self._stand_ins, key=len, reverse=True):
            text = text.replace(value, self._stand_ins[value])
        return _SECRET_IN_URL.sub(rf"\1{HIDDEN}", _SECRET_SHAPE.sub(HIDDEN, text))


def public_settings(config: DictConfig) -> Settings:
    """`config` resolved, except that a secret is hidden and `${oc.env:NAME}` stays as it was written."""

    def inert(key: str, value: object) -> object:
        return value.replace("${", "$\0{") if isinstance(value, str) and FROM_ENVIRONMENT.search(value) else value

    censor = Censor().learn(config)

    def public(key: str, value: object) -> object:
        if isinstance(value, str):
            value = value.replace("$\0{", "${")
        return value if re.fullmatch(r"\$\{oc\.env:\w+\}", str(value)) else _hidden(key, value, censor)

    copy = OmegaConf.create(_mapped(OmegaConf.to_container(config), inert))
    OmegaConf.copy_cache(config, copy)  # so that ${now:...} gives the same time
    return _mapped(_resolved(copy), public)


def without_secrets(settings: Settings | DictConfig) -> Settings:
    """`settings` resolved, with secrets hidden. Other values from the environment are there, so do not write it."""
    resolved = _resolved(settings)
    censor = Censor().learn_secrets(resolved)
    return _mapped(resolved, lambda key, value: _hidden(key, value, censor))


def flattened(settings: Mapping[str, object], prefix: str = "") -> Settings:
    """The nested `settings` by their dotted keys, each after `prefix`. A list is one value."""
    flat: Settings = {}
    for key, value in settings.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def as_written(config: DictConfig) -> Settings:
    """`config` by its dotted keys, with no interpolation resolved."""
    return flattened(_mapped(OmegaConf.to_container(config), lambda key, value: value))


def _hidden(key: str, value: object, censor: Censor) -> object:
    if holds_secret(key, value):
        return HIDDEN
    return censor(value) if isinstance(value, str) else value


def _resolved(node: object) -> object:
    """Plain dicts and lists. A setting that cannot be resolved is left to fail where it is used."""
    if not isinstance(node, DictConfig | ListConfig):
        return node
    with suppress(OmegaConfBaseException):
        return OmegaConf.to_container(node, resolve=True)

    def child(key: object) -> object:
        try:
            return _resolved(node[key])  # type: ignore[index]
        except (InterpolationResolutionError, MissingMandatoryValue):
            return "???"

    return {key: child(key) for key in node} if isinstance(node, DictConfig) else list(map(child, range(len(node))))


def _scalars(node: object, key: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(node, dict):
        for name, child in node.items():
            yield from _scalars(child, f"{key}.{name}")
    elif isinstance(node, list):
        for child in node:
            yield from _scalars(child, key)
    else:
        yield key, node


def _mapped(settings: object, change: Callable[[str, object], object]) -> Settings:
    """A copy of the nested dict `settings`, with `change(key, value)` in place of each single value."""

    def copied(node: object, key: str) -> object:
        if isinstance(node, dict):
            return {name: copied(child, f"{key}.{name}") for name, child in node.items()}
        return [copied(child, key) for child in node] if isinstance(node, list) else change(key, node)

    copy = copied(settings, "")
    assert isinstance(copy, dict)
    return copy
