_target_: rectiflow.flows.Normal
