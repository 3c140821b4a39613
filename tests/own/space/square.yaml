_target_: odd.Square
