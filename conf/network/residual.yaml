_target_: rectiflow.networks.Residual
width: 192
depth: 3
waves: 0 # random plane waves of the input, for fine detail in few dimensions
sharpest: 100.0 # their greatest frequency
attention: 3 # layers over the given numbers, where there are 4 to 16
