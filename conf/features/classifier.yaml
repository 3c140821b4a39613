_target_: rectiflow.metrics.classifier.Classifier
steps: 2000
