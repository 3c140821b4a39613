_target_: rectiflow.flows.Semidiscrete
neighbours: 16 # data points that one noise draw chooses among
dimensions: 32 # principal components to match on
iterations: 300
tolerance: 0.1 # the largest χ² divergence from an even use of the data
