_target_: rectiflow.metrics.features.Inception
weights: null # a local file; null downloads the standard weights
