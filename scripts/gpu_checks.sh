#!/usr/bin/env bash
# The CUDA tests, the diagnostic and both benchmarks. Needs torch, Triton, transformers and pytest; no verl or Ray.
# Usage: scripts/gpu_checks.sh [FOLDER for the results, default metrics]
set -euo pipefail
cd "$(dirname "$0")/.."
out=${1:-metrics}
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH}
python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("There is no CUDA device here.")'

python -m pytest -q --noconftest -m cuda tests/model/test_head.py
python scripts/benchmarks/diagnostic.py --out "$out"
python scripts/benchmarks/head.py --out "$out"
python scripts/benchmarks/update.py --rounds 1 --out "$out"
python scripts/benchmarks/update.py --long-response 16384 --out "$out"
