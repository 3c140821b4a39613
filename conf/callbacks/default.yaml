# Each measures on `samples` after a round and on `quick` during it, where it has a meaning.
loss:
  _target_: rectiflow.training.callbacks.HeldOutLoss
  samples: 10000
  quick: 2048
field_error:
  _target_: rectiflow.training.callbacks.FieldError
  samples: 20000
  quick: 2048
straightness:
  _target_: rectiflow.training.callbacks.Straightness
  samples: 2048
  quick: 256
  steps: 50
w2:
  _target_: rectiflow.training.callbacks.Wasserstein
  samples: 2048
  quick: 256
  steps: [1, 2, 4, 8]
fid:
  _target_: rectiflow.training.callbacks.FID
  samples: 2048
  quick: 256
  steps: [1, 2, 4, 8]
  records: ${oc.select:callbacks.pictures.records,false}
table:
  _target_: rectiflow.training.callbacks.TableScores
  samples: 32768
  quick: 0
  records: ${oc.select:callbacks.pictures.records,false}
pictures:
  _target_: rectiflow.training.callbacks.Pictures
  samples: 2048
  quick: 512
  steps: [1, 2, 4]
  records: false # show your own rows and images, in the report and in W&B
posterior:
  _target_: rectiflow.training.callbacks.Posterior
  samples: 512 # held-out rows, or an eighth as many images
  quick: 0
  draws: 39 # for each row
  records: ${oc.select:callbacks.pictures.records,false}
snapshots:
  _target_: rectiflow.training.callbacks.SnapshotScores
  samples: 2048
  quick: 0
  records: ${oc.select:callbacks.pictures.records,false}
spectrum:
  _target_: rectiflow.training.callbacks.Spectrum
  samples: 512
  quick: 0
