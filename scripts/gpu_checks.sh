#!/usr/bin/env bash
# The diagnostic, the benchmarks and the CUDA tests. Needs `pip install ".[vllm,dev]"`, but no Ray and no network.
# Each part has a time limit, and the limits add up to less than 8 minutes. Each writes its result as soon as it has it.
# Usage: scripts/gpu_checks.sh [FOLDER for the results, default metrics]
set -uo pipefail
cd "$(dirname "$0")/.."
out=${1:-metrics}
mkdir -p "$out"
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH}
python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("There is no CUDA device here.")' || exit

status=0
part() {
    timeout --kill-after=2 "$@" || { echo "Failed, or out of time after $1 s: ${*:2}" >&2; status=1; }
}
part 15 python -m gift_verl smoke "out=$out/smoke_cuda.json"
part 165 python scripts/benchmarks/update.py --out "$out"
part 35 python scripts/benchmarks/update.py --long-response 16384 --out "$out"
# Liger's fused head compiles for a quarter of a minute at each size.
part 55 python scripts/benchmarks/head.py --sizes 8192x2048 24576x2048 --without liger_kernel verl --out "$out"
part 185 python -m pytest -v -n 0 -m cuda tests/model tests/plugin/test_devices.py > >(tee "$out/tests_cuda.txt")
exit $status
