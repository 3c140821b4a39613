# @package _global_
defaults:
  - override /codec: tokens

space:
  _target_: rectiflow.flows.Categorical
  size: ??? # tokens run from 0 to size − 1
  source: mask # or uniform
  one_hot: true # false gives your own network the tokens, and expects logits
