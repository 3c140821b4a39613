_target_: rectiflow.flows.UShaped
sharpness: 4.0
