_target_: rectiflow.metrics.features.DINOv2
name: facebook/dinov2-small # or a local folder
size: up to 224
