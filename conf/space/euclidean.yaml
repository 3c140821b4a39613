_target_: rectiflow.flows.Euclidean
