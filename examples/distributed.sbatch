#!/usr/bin/env bash
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --time=30
# sbatch examples/distributed.sbatch http://server:8000 Qwen/Qwen3-32B
# Submit it from a folder that every node can write. Without srun, the command would run only once.
srun tokendyno run --distributed --url "$1" --tokenizer "$2" \
    --concurrency 8192 --duration "${DURATION:-10m}" --out "runs/$SLURM_JOB_ID"
