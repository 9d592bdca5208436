"""The `gift-verl` command. Each command imports what it needs, so that --help is instant."""

import argparse
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

OVERRIDES = "Hydra overrides and flags may follow, such as gift.exit_step=60 or --cfg job --resolve."
RECIPE_JOBS = {
    "demo": "run.train:demo",
    "train": "run.train:train",
    "check": "run.check:check",
    "eval": "run.evaluate:evaluate",
    "inspect": "run.inspect_teacher:inspect",
}
PLAIN_JOBS = {
    "prepare": "run.data:prepare_source",
    "export": "run.export:export",
    "report": "report.run_report:write_report",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gift-verl", description="GIFT for stock verl.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, epilog: str | None = None) -> Any:
        return commands.add_parser(
            name, help=summary, description=summary, epilog=epilog, allow_abbrev=False
        ).add_argument

    def recipe_command(name: str, summary: str) -> Any:
        add = command(name, summary, OVERRIDES)
        add("recipe", help="such as qwen3_1_7b, or a .yaml file")
        return add

    command("demo", "Train a small model with verl and GIFT on the CPU.", OVERRIDES)
    command("smoke", "Check one GIFT update numerically, without Ray or downloads.", OVERRIDES)

    add = command("prepare", "Convert a data set to verl's layout.")
    add("source", help="a data set of the paper, deepmath, a hub data set, a local file, or a recipe for all its files")
    add("--out", type=Path, metavar="FILE.parquet")
    add("--subset", help="of a hub data set")
    add("--split", help="of a hub data set (default: train, or the only one)")
    add("--question", metavar="COLUMN")
    add("--answer", metavar="COLUMN")
    add("--solution", metavar="COLUMN", nargs="*", help="several are joined; none means no solution")
    add("--difficulty", nargs=2, type=float, metavar=("LOW", "HIGH"), help="keep this band, ends included")
    add("--name", help="the data_source of every row (default: the row's own, or the source's name)")
    add("--instruction", help="what follows each question (default: reason, and box the answer)")
    add("--skip-incomplete", action="store_true", help="leave out rows without a question or an answer")

    recipe_command("check", "Validate a recipe and show its prompts and schedule, without a GPU, Ray or weights.")
    recipe_command("train", "Run a recipe.")
    add = recipe_command("eval", "Score a model on a recipe's benchmarks.")
    add("--model", help="a hub model, a model folder or a checkpoint (default: the run's latest, else its base model)")
    add("--out", type=Path, metavar="FILE.json")

    add = command("export", "Turn a checkpoint into a plain Hugging Face model.")
    add("checkpoint", type=Path, help="a global_step_N folder, or a run's folder for its latest")
    add("--out", type=Path, required=True, metavar="FOLDER")
    add("--trust-remote-code", action="store_true")

    add = command("inspect", "Show which tokens a teacher would teach, and whether it is any good.", OVERRIDES)
    add("--model", help="a hub model or a model folder")
    add("--data", type=Path, metavar="FILE.parquet")
    add("--records", type=Path, help="instead of --model and --data: a run's folder, or one file of its tokens/")
    add("--out", type=Path, default=Path("view.html"))
    add("--max-new-tokens", type=int, default=512)
    add("--groups", type=int, default=4, help="how many prompts (default: 4)")
    add("--samples", type=int, default=8, help="responses to each, from the student and from the teacher (default: 8)")
    add("--recipe", default="recipe/inspect", help="take teacher, reward and sampling settings from this recipe")

    add = command("report", "Compare runs on one page, with seeds grouped.")
    add("runs", type=Path, nargs="+", metavar="RUN_DIR", help="a run's folder, or a folder of runs")
    add("--out", type=Path, default=Path("report.html"))
    return parser


def _call(target: str, *args: Any, **kwargs: Any) -> None:
    module, function = target.split(":")
    getattr(import_module(f"gift_verl.{module}"), function)(*args, **kwargs)


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    parser = _parser()
    parsed, overrides = parser.parse_known_args()
    from gift_verl.run.errors import refusals_as_messages
    from gift_verl.run.recipes import CONFIGS, recipe_names, run_recipe, run_with_hydra

    options = vars(parsed)
    command = options.pop("command")
    if command == "smoke":
        run_with_hydra(partial(_call, "run.smoke:smoke"), str(CONFIGS), "smoke", overrides)
    elif command in RECIPE_JOBS:
        recipe = options.pop("recipe", "demo")
        run_recipe(partial(_call, RECIPE_JOBS[command], **options), recipe, overrides)
    elif command == "prepare" and parsed.out is None:
        recipe = options.pop("source")
        if recipe not in recipe_names() or any(options.values()):
            parser.error("prepare needs --out FILE.parquet, unless its source is a recipe")
        run_recipe(partial(_call, "run.data:prepare_recipe"), recipe, overrides)
    else:
        parser.parse_args()  # these take no overrides
        with refusals_as_messages():
            _call(PLAIN_JOBS[command], **options)
