# Hydra's Ray launcher. It joins the cluster at RAY_ADDRESS or hydra.launcher.ray.init.address, or starts its own.
_target_: hydra_plugins.hydra_ray_launcher.ray_launcher.RayLauncher
ray:
  init:
    address: null
    include_dashboard: false
  remote:
    num_cpus: 1
    num_gpus: ${requested_gpu_count:${trainer.accelerator},${trainer.devices}}
