_target_: rectiflow.flows.Sinkhorn
# 2 path.sigma^2, which makes path=bridge the Schrödinger bridge; 0.1 for a path without noise.
epsilon: ${bridge_epsilon:${oc.select:path.sigma,0},0.1}
pool: null # points matched at a time; null is batch_size
