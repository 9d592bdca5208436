"""The smoke run's diagnostic for a machine that has torch but no Hydra."""

import argparse
from pathlib import Path

from measure import DEVICE, save

from gift_verl import diagnostic

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default=Path("metrics"))
folder = parser.parse_args().out
runs = [diagnostic(seed, DEVICE) for seed in (42, 43, 44)]
passed = all(run["passed"] for run in runs)
save("smoke", {"diagnostic_only": True, "passed": passed, "runs": runs}, folder)
raise SystemExit(not passed)
