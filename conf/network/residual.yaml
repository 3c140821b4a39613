_target_: rectiflow.networks.Residual
width: 192
depth: 3
waves: 0 # random plane waves of the input, for fine detail in few dimensions
sharpest: 100.0 # their greatest frequency
