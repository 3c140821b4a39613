_target_: rectiflow.flows.Labels # used if conditional=true
