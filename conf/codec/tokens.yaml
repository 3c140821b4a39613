_target_: rectiflow.flows.Tokens
