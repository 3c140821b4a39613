_target_: rectiflow.networks.UNet
channels: [32, 48] # one entry per level
blocks: 1
attention: [] # the levels that attend, from 0; the middle always does
patch: 2
dropout: 0.0
