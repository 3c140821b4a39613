# wandb sweep sweeps/wandb/search.yaml, then wandb agent SWEEP_ID
program: rectiflow
method: bayes
metric:
  name: round/field_error
  goal: minimize
parameters:
  optimizer.lr:
    distribution: log_uniform_values
    min: 0.001
    max: 0.03
  network.width:
    values: [64, 128, 256]
  time:
    values: [uniform, logit_normal, u_shaped]
command:
  - ${env}
  - rectiflow
  - train
  - logger=wandb
  - ${args_no_hyphens}
