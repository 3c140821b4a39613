_target_: rectiflow.flows.Spline # bends through snapshots
