_target_: rectiflow.flows.Unbalanced
epsilon: 0.005 # in mean squared distances, as is tau
tau: 0.1 # the greater, the more evenly the data is used
pool: null # points matched at a time; null is batch_size
