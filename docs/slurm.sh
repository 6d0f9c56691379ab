#!/bin/bash
#SBATCH --job-name=sweep
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=2
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120

# Submit from the project's folder, on storage that every node sees and that outlives the job.

start_ray_on_every_node() {
    # Not $TMPDIR, whose path may be too long for Ray's sockets.
    folder=$(mktemp -d /tmp/ray-XXXXXX) || return
    trap 'kill $(jobs -p) 2>/dev/null; wait; rm -rf "$folder"' EXIT
    # Other users can reach these nodes. The workers get the token with the environment.
    RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
    export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_worker_niceness=0
    local start=(.venv/bin/ray start --block --num-cpus="$SLURM_CPUS_PER_TASK")
    local workers=$((SLURM_JOB_NUM_NODES - 1))

    "${start[@]}" --head --port=0 --include-dashboard=false --temp-dir="$folder" >/dev/null &
    until [ -s "$folder/ray_current_cluster" ]; do
        kill -0 $! 2>/dev/null || return
        sleep 1
    done
    address=$(cat "$folder/ray_current_cluster")
    srun --nodes=$workers --ntasks=$workers --exclude="$SLURMD_NODENAME" --export=ALL \
        --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 --wait=0 \
        "${start[@]}" --address="$address" >/dev/null &

    # A sweep spreads its trials over the GPUs that it finds when it starts.
    timeout 300 .venv/bin/python - "$address" "$SLURM_JOB_NUM_NODES" <<'PYTHON'
import ray, sys, time
ray.init(address=sys.argv[1], logging_level="error")
while len(ray.nodes()) < int(sys.argv[2]):
    time.sleep(1)
PYTHON
}

if [ "$SLURM_JOB_NUM_NODES" -gt 1 ]; then
    start_ray_on_every_node || { echo "Ray did not start on every node." >&2; exit 1; }
    set -- "$@" --address "$address"
fi

.venv/bin/python -m orchestrator.tune "$@" &
driver=$!

out_of_time() {
    kill -TERM "$driver"
    wait "$driver" || scontrol requeue "$SLURM_JOB_ID"
    exit
}
trap out_of_time USR1
trap 'kill -TERM "$driver"; wait "$driver"; exit' TERM

wait "$driver"
