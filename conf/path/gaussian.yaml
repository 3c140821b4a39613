_target_: rectiflow.flows.GaussianPath
sigma_min: 0.0 # the spread left at the data
