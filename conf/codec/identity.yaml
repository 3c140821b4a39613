_target_: rectiflow.flows.Identity
