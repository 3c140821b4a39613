# @package _global_
# Leave out each inner time of the embryoid-body cells, or of any table with times 0 to 4.
# Give data.path=FILE.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      recipe: snapshots
      data.leave_out: 1,2,3
      seed: 0,1,2
defaults:
  - override /data: table

data:
  time: time
