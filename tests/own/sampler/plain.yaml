_target_: trouble.Plain
steps: 5
