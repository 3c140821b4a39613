"""The LightningModule, the loop over rounds, callbacks and process launch."""
