devices: 1 # processes on this machine: one per GPU, or sharing the CPU
accelerator: auto # or cpu, or cuda
precision: auto # bfloat16 for images where the hardware has it; or float32, or bfloat16
compile: auto # where the run is long enough to repay it; or true, or false
cuda_graph: false # compile the loss into CUDA graphs; not yet run on a GPU
clip: 1.0 # the largest gradient norm; null is no clipping
accumulate: 1 # parts that each process splits its share of the batch into
log_every: 100
checkpoint_seconds: 120
max_time: null # for each stage's training, as 90s, 10min or 2h
# Add any other argument of Lightning's Trainer with +trainer.KEY=VALUE.
