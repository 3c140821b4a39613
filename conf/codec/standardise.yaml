_target_: rectiflow.flows.Standardise
