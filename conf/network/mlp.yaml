_target_: rectiflow.networks.MLP
width: 128
depth: 3
activation: silu
input_scale: null # null is 4 in two dimensions, falling to 1 from 32 up
