# @package _global_
# The pretrained teacher, distilled to one step by distribution matching, for a CPU.
# Global batch 4. Cost: about 10 minutes on one core. Run to the end on the JPEG copy.
defaults:
  - cifar10_teacher_cpu
  - _self_

batch_size: 4
keep: last
optimizer:
  lr: 3.0e-5
reflow:
  rounds: 1
distill:
  k: 1
  objective: matching
  steps: 80
