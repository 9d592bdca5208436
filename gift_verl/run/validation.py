"""The fast checks: verl's validation of the config, which includes ours."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from hydra.errors import InstantiationException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from gift_verl.run.recipes import prepare_environment


@contextmanager
def refusals_as_messages() -> Iterator[None]:
    """Bad input ends the command with its cause, not with a traceback."""
    try:
        yield
    except (ValueError, AssertionError, OSError, InstantiationException, OmegaConfBaseException) as error:
        cause = error.__cause__ if isinstance(error, InstantiationException) and error.__cause__ else error
        raise SystemExit(f"Error: {cause}") from None


def validate(config: DictConfig) -> None:
    prepare_environment(config)
    from verl.trainer.ppo.utils import need_critic, need_reference_policy
    from verl.utils.config import validate_config
    from verl.utils.device import auto_set_device

    auto_set_device(config)
    with refusals_as_messages(), redirect_stdout(io.StringIO()):
        validate_config(config, use_reference_policy=need_reference_policy(config), use_critic=need_critic(config))
