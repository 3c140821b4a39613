_target_: rectiflow.networks.DiT
width: 128
depth: 4
patch: 4
dropout: 0.0
