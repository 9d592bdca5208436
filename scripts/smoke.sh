#!/usr/bin/env bash
# The numerical diagnostic, on one GPU or the CPU. Takes Hydra overrides, such as device=cpu.
set -euo pipefail
exec gift-verl smoke "$@"
