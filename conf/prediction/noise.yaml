_target_: rectiflow.flows.NoisePrediction
max_gain: 10.0 # caps the pole at t = 0
