_target_: trouble.Sorted
