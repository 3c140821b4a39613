_target_: rectiflow.data.snapshots.ChainedPairs
