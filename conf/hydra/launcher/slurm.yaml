# Hydra's submitit launcher, with one task for each job. Add your site's hydra.launcher.partition and account.
defaults:
  - submitit_slurm
  - _self_

name: shipdet
timeout_min: 1440
cpus_per_task: 2
gpus_per_node: ${requested_gpu_count:${trainer.accelerator},${trainer.devices}}
