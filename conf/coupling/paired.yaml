_target_: rectiflow.flows.Paired
