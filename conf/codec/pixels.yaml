_target_: rectiflow.flows.Pixels
