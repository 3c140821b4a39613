_target_: rectiflow.metrics.features.DINOv2
name: facebook/dinov2-large # as in papers' FD-DINOv2
size: 224
