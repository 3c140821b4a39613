_target_: rectiflow.flows.Interpolant
sigma: 0.0 # constant blur
