"""Finds recipes and composes them on verl's config. Imports no verl, whose platform the config has yet to choose."""

import os
import shlex
import sys
import warnings
from collections.abc import Callable
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

CONFIGS = Path(str(files("gift_verl") / "configs"))


def recipe_names() -> list[str]:
    return sorted(file.stem for file in CONFIGS.glob("*.yaml") if file.stem != "smoke")


def verl_configs() -> str:
    spec = find_spec("verl")
    assert spec is not None and spec.origin is not None, "verl is not installed"
    return str(Path(spec.origin).parent / "trainer" / "config")


def run_with_hydra(job: Callable[[DictConfig], None], directory: str, name: str, arguments: list[str]) -> None:
    """With Hydra's own command line, so that --cfg, --resolve and --multirun work."""
    typed = sys.argv

    @hydra.main(config_path=directory, config_name=name, version_base=None)
    def main(config: DictConfig) -> None:
        sys.argv = typed
        job(config)

    sys.argv = ["gift-verl", *arguments]
    main()


def typed_command() -> str:
    return shlex.join(["gift-verl", *sys.argv[1:]])


def was_overridden(key: str) -> bool:
    return any(override.lstrip("+").startswith(f"{key}=") for override in HydraConfig.get().overrides.task)


def as_list(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def run_recipe(job: Callable[[DictConfig], None], recipe: str, arguments: list[str]) -> None:
    """`recipe` is the name of one of ours, or the path of a YAML file."""
    if recipe not in (*recipe_names(), "recipe/inspect"):
        file = Path(recipe)
        if file.suffix != ".yaml" or not file.is_file():
            raise SystemExit(f"No recipe {recipe!r}. Give a .yaml file, or one of: {', '.join(recipe_names())}.")
        recipe, arguments = file.stem, ["--config-dir", str(file.parent.resolve()), *arguments]
    run_with_hydra(job, verl_configs(), recipe, arguments)


def prepare_environment(config: DictConfig) -> None:
    """verl and Ray read these when they are imported."""
    warnings.filterwarnings("ignore", message=r"\w+ engine is not available")  # verl's optional engines
    if config.trainer.device == "cpu":
        os.environ["VERL_PLATFORM"] = "cpu"
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # Ray would count its logical GPUs against this list
    if is_local(config):
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Ray then binds to loopback, on Linux too
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")


def is_local(config: DictConfig) -> bool:
    """Whether the run starts a Ray of its own, rather than joining a cluster."""
    address = config.ray_kwargs.ray_init.get("address") or os.environ.get("RAY_ADDRESS", "local")
    return address == "local"
