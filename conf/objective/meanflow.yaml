_target_: rectiflow.flows.MeanFlow
distinct: 0.5 # the share of samples with two distinct times
power: 0.5 # of the adaptive weight
