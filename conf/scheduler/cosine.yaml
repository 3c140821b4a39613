_target_: rectiflow.flows.Cosine
