_target_: rectiflow.flows.OptimalTransport
pool: null # points matched at a time; null is batch_size
