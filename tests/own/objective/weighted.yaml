_target_: odd.Weighted
