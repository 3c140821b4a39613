_target_: rectiflow.flows.Euler
steps: 100
warp: 1.0 # above 1, steps are finer near the data
