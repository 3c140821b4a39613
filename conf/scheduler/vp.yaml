_target_: rectiflow.flows.VariancePreserving
rate_min: 0.1
rate_max: 20.0
