_target_: rectiflow.data.pairs.CoupledPairs
