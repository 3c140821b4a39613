_target_: rectiflow.flows.RK4
steps: 25
warp: 1.0 # above 1, steps are finer near the data
