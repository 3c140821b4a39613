_target_: rectiflow.flows.Bridge
sigma: 0.5
