_target_: rectiflow.flows.Linear
