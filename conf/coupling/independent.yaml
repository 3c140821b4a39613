_target_: rectiflow.flows.Independent
