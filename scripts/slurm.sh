#!/usr/bin/env bash
# Starts Ray on a Slurm allocation, and trains on it.
# Usage: sbatch --nodes=4 --gpus-per-node=8 scripts/slurm.sh RECIPE [overrides]
#SBATCH --ntasks-per-node=1 --exclusive
set -euo pipefail
recipe=${1:?usage: sbatch --nodes=N --gpus-per-node=G scripts/slurm.sh RECIPE [overrides]}
shift
nodes=$SLURM_JOB_NUM_NODES
head=$(hostname)
port=${RAY_PORT:-6379}
export RAY_ADDRESS=$head:$port

# Ray admits only processes that hold its access token. srun hands this environment to every node.
export RAY_AUTH_MODE=token
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN

steps=()
trap 'kill "${steps[@]}" 2>/dev/null || true' EXIT

wait_for_nodes() {
    local deadline=$((SECONDS + ${RAY_START_SECONDS:-600}))
    local count='import ray; ray.init(); print(sum(node["Alive"] for node in ray.nodes()))'
    until [[ $(timeout 60 python -c "$count" 2>/dev/null | tail -n 1) == "$1" ]]; do
        for step in "${steps[@]}"; do
            kill -0 "$step" 2>/dev/null || { echo "ray start failed. Its message is above." >&2; exit 1; }
        done
        ((SECONDS < deadline)) || { echo "Ray did not start on $1 nodes. Is port $port open?" >&2; exit 1; }
        sleep 5
    done
}

srun --overlap --nodes=1 --ntasks=1 --nodelist="$head" ray start --head --port="$port" --disable-usage-stats --block &
steps+=($!)
wait_for_nodes 1
if ((nodes > 1)); then
    srun --overlap --nodes=$((nodes - 1)) --ntasks=$((nodes - 1)) --exclude="$head" \
        ray start --address="$RAY_ADDRESS" --block &
    steps+=($!)
    wait_for_nodes "$nodes"
fi
gift-verl train "$recipe" "trainer.nnodes=$nodes" "trainer.n_gpus_per_node=$SLURM_GPUS_ON_NODE" "$@"
