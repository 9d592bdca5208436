#!/usr/bin/env bash
# Usage: scripts/train.sh RECIPE [overrides]
#   On this machine alone, with all its GPUs:    scripts/train.sh qwen3_1_7b
#   On a node of a running Ray cluster:          RAY_ADDRESS=auto NNODES=4 scripts/train.sh qwen3_1_7b
# GPUS_PER_NODE defaults to the GPUs that are visible here.
set -euo pipefail
recipe=${1:?usage: scripts/train.sh RECIPE [overrides]}
shift
nodes=${NNODES:-1}
if [[ $nodes -gt 1 && -z ${RAY_ADDRESS:-} ]]; then
    echo "NNODES=$nodes needs a running Ray cluster. Set RAY_ADDRESS, to auto if this machine is one of its nodes." >&2
    exit 2
fi
gpus=${GPUS_PER_NODE:-$(python -c 'import torch; print(torch.cuda.device_count() or 1)')}
exec gift-verl train "$recipe" "trainer.nnodes=$nodes" "trainer.n_gpus_per_node=$gpus" "$@"
