_target_: rectiflow.flows.Autoencoder
name: stabilityai/sd-vae-ft-mse # any diffusers autoencoder, or a local folder
