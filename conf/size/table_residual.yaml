# @package _global_
network:
  width: ${if:${oc.select:data.sphere,null},128,192}
  waves: ${if:${oc.select:data.sphere,null},128,0}
  sharpest: 300.0
