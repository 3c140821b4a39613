_target_: trouble.Line
