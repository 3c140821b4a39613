_target_: rectiflow.flows.Uniform
