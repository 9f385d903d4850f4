#!/bin/bash
# One run on two nodes of four GPUs. Build its corpus first, so that no GPU waits for it:
#     folscope corpus build paper --out runs/paper-corpus
#     sbatch train.sbatch
# The output folder must be on a file system that all nodes share. After a pre-emption, the job goes on
# from its checkpoint.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=12:00:00
#SBATCH --requeue

first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
srun torchrun --nnodes "$SLURM_NNODES" --nproc-per-node gpu \
    --rdzv-id "$SLURM_JOB_ID" --rdzv-backend c10d --rdzv-endpoint "$first:29500" \
    -m folscope run paper --out runs/paper --corpus runs/paper-corpus
