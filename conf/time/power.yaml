_target_: rectiflow.flows.Power
power: 2.0 # 1 − t = u^power
