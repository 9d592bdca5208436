"""Finds recipes and composes them on verl's config. Imports no verl, whose platform the config has yet to choose."""

import argparse
import io
import os
import shlex
import sys
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from gift_verl.files import written_whole
from gift_verl.public_settings import Censor, as_written
from gift_verl.run.errors import refusals_as_messages
from gift_verl.run.output import censored_printing
from gift_verl.run.overrides import censor_for, public_words, typed_keys

OWN_FILE = " (your file)"  # ends the name under which Hydra knows the user's recipe, so that none of ours hides it
CONFIGS = Path(str(files("gift_verl") / "configs"))


def recipe_names() -> list[str]:
    return sorted(file.stem for file in CONFIGS.glob("*.yaml") if file.stem != "smoke")


def verl_configs() -> str:
    spec = find_spec("verl")
    assert spec is not None and spec.origin is not None, "verl is not installed"
    return str(Path(spec.origin).parent / "trainer" / "config")


def run_with_hydra(job: Callable[[DictConfig], None], directory: str, name: str, arguments: list[str]) -> None:
    """Call `job` with the config `name` from `directory`. `arguments` are Hydra's, such as --cfg and --multirun."""
    typed, censor = sys.argv, censor_for(arguments)

    @hydra.main(config_path=directory, config_name=name, version_base=None)
    def main(config: DictConfig) -> None:
        sys.argv = typed
        censor.learn(config)
        _censor_sweep_record(censor)
        job(config)

    with censored_printing(censor):
        flags, rest = _printing_flags().parse_known_args(arguments)
        if flags.cfg or flags.info:  # Hydra prints the config and calls no job, so first look at it unresolved
            sys.argv = ["gift-verl", *rest, "--cfg", "job"]
            with redirect_stdout(io.StringIO()) as unresolved:
                main()
            censor.learn(DictConfig(OmegaConf.create(unresolved.getvalue())))
        sys.argv = ["gift-verl", *arguments]
        main()


def _printing_flags() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gift-verl", add_help=False, allow_abbrev=False)
    parser.add_argument("--cfg", "-c")
    parser.add_argument("--info", "-i", nargs="?", const="all")
    parser.add_argument("--package", "-p")
    parser.add_argument("--resolve", action="store_true")
    return parser


def _censor_sweep_record(censor: Censor) -> None:
    """Before a sweep's first job, Hydra writes the overrides and the config to multirun.yaml."""
    hydra_config = HydraConfig.get()
    if hydra_config.mode == RunMode.MULTIRUN and (record := Path(hydra_config.sweep.dir, "multirun.yaml")).exists():
        with written_whole(record) as partial:
            partial.write_text(censor(record.read_text()))


def typed_command() -> str:
    """The command line, with its secrets hidden."""
    return shlex.join(["gift-verl", *public_words(sys.argv[1:])])


def was_overridden(key: str) -> bool:
    return key in typed_keys()


def as_list(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def run_recipe(job: Callable[[DictConfig], None], recipe: str, arguments: list[str]) -> None:
    """`recipe` is the name of one of ours, or the path of a YAML file."""
    if recipe not in (*recipe_names(), "recipe/inspect"):
        file = Path(recipe)
        if file.suffix != ".yaml" or not file.is_file():
            raise SystemExit(f"No recipe {recipe!r}. Give a .yaml file, or one of: {', '.join(recipe_names())}.")
        recipe, arguments = file.stem + OWN_FILE, ["--config-dir", str(file.parent.resolve()), *arguments]
        with refusals_as_messages():
            ConfigStore.instance().store(recipe, OmegaConf.load(file))
    run_with_hydra(job, verl_configs(), recipe, arguments)


def _own_recipe() -> dict[str, object] | None:
    """The settings in the user's recipe file, if this job has one."""
    name = str(HydraConfig.get().job.config_name)
    return as_written(ConfigStore.instance().load(f"{name}.yaml").node) if name.endswith(OWN_FILE) else None


def own_recipe_name() -> str | None:
    """The name of the user's recipe file, unless this job has none, or the file gives itself a name."""
    settings = _own_recipe()
    # A copy of one of our recipes still states our name.
    if settings is None or settings.get("recipe") not in (None, *recipe_names()):
        return None
    return str(HydraConfig.get().job.config_name).removesuffix(OWN_FILE)


def chosen_keys() -> set[str]:
    """The dotted keys that the user sets, on the command line or in their recipe file."""
    return {*typed_keys(), *(_own_recipe() or {})}


def prepare_environment(config: DictConfig) -> None:
    """verl and Ray read these when they are imported."""
    warnings.filterwarnings("ignore", message=r"\w+ engine is not available")  # verl's optional engines
    if config.trainer.device == "cpu":
        os.environ["VERL_PLATFORM"] = "cpu"
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # Ray would count its logical GPUs against this list
    if is_local(config):
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        os.environ["VLLM_NO_USAGE_STATS"] = "1"
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Ray then binds to loopback, on Linux too
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")


def is_local(config: DictConfig) -> bool:
    """Whether the run starts a Ray of its own, rather than joining a cluster."""
    address = config.ray_kwargs.ray_init.get("address") or os.environ.get("RAY_ADDRESS", "local")
    return address == "local"
