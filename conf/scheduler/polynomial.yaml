_target_: rectiflow.flows.Polynomial
power: 2.0
