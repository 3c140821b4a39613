# @package _global_
# Round 1, distilled straight to one step under the robust loss.
defaults:
  - distil

distill:
  robust: true
