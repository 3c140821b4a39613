_target_: rectiflow.flows.LogitNormal
mean: 0.0
std: 1.0
