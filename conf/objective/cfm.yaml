_target_: rectiflow.flows.CFM
