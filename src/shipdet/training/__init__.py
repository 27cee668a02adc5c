"""The LightningModule, its callbacks and optimizers, and the worker that trains and evaluates one job."""
