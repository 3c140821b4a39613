_target_: rectiflow.flows.GaussianPath
sigma_min: 0.001 # the spread left at the data
