"""The `gift-verl` command. Each command imports what it needs, so that --help is instant."""

import argparse
from importlib import import_module
from typing import Any

OVERRIDES = "Hydra overrides and flags follow, such as gift.exit_step=60 or --cfg job --resolve."


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gift-verl", description="GIFT for stock verl.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)

    command("demo", "Train a small model with verl and GIFT on the CPU.", OVERRIDES)
    command("smoke", "Check one GIFT update numerically, without Ray or downloads.", OVERRIDES)
    for name, summary in (("train", "Run a recipe."),):
        command(name, summary, OVERRIDES).add_argument("recipe", help="a recipe's name, or a .yaml file")
    return parser


def _call(module: str, function: str, *args: Any, **kwargs: Any) -> None:
    getattr(import_module(f"gift_verl.{module}"), function)(*args, **kwargs)


def main() -> None:
    args, overrides = _parser().parse_known_args()
    from gift_verl.run.recipes import CONFIGS, run_recipe, run_with_hydra

    if args.command == "smoke":
        run_with_hydra(lambda config: _call("run.smoke", "smoke", config), str(CONFIGS), "smoke", overrides)
    elif args.command == "demo":
        run_recipe(lambda config: _call("run.train", "demo", config), "demo", overrides)
    else:
        run_recipe(lambda config: _call("run.train", "train", config), args.recipe, overrides)
