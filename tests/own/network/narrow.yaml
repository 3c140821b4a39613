defaults:
  - mlp

depth: 1
