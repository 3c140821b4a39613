_target_: odd.Logarithm
