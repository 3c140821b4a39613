_target_: rectiflow.flows.VelocityPrediction
