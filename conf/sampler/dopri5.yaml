_target_: rectiflow.flows.Dopri5
tolerance: 1.0e-5 # relative and absolute, for the worst sample
max_nfe: 2000
