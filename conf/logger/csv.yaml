_target_: rectiflow.training.journal.Logger
