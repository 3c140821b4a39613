_target_: rectiflow.training.wandb_logger.WandB
project: null # null is $WANDB_PROJECT, or else rectiflow
entity: null
tags: []
mode: auto # online if logged in, and else offline; or online, offline, disabled
upload_weights: false
