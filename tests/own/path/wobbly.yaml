_target_: trouble.Wobbly
