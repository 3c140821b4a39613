_target_: lightning.pytorch.loggers.TensorBoardLogger
name: ""
version: tensorboard # within each stage's folder
default_hp_metric: false
