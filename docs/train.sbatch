#!/usr/bin/env bash
# sbatch docs/train.sbatch data.path=DATA out=RUN cache=CACHE backbone.weights=WEIGHTS
# All four must lie on a file system that every node sees. A requeued job goes on from where it was.
#SBATCH --job-name=lcl-train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=12
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=1 \
  lcl-train trainer.devices="$SLURM_NTASKS_PER_NODE" trainer.num_nodes="$SLURM_JOB_NUM_NODES" "$@"
