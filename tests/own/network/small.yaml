_target_: trouble.Small
width: 8
