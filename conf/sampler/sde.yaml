_target_: rectiflow.flows.SDE
steps: 100
warp: 1.0 # above 1, steps are finer near the data
noise: 1.0 # 0 is the ODE
