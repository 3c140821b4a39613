# @package _global_
# One training, evaluated with each sampler at its default steps.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      sampler: euler,midpoint,heun,rk4,adams,dopri5,sde
