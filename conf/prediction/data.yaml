_target_: rectiflow.flows.DataPrediction
max_gain: 10.0 # caps the pole at t = 1
