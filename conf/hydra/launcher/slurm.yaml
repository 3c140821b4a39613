# One SLURM job for each job of the sweep, on one node. It starts its own DDP workers.
defaults:
  - submitit_slurm

partition: null
account: null
tasks_per_node: 1
gpus_per_node: ${trainer.devices}
cpus_per_task: 8
mem_gb: 32
timeout_min: 1440
max_num_timeout: 20 # A job that runs out of time is requeued, and continues.
