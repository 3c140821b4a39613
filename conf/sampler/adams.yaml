_target_: rectiflow.flows.Adams
steps: 50
warp: 1.0 # above 1, steps are finer near the data
