# Arguments of lightning.Trainer. Add others with a plus, as in +trainer.accumulate_grad_batches=4.
# `callbacks`, a list or a mapping of `_target_`s, is added to the built-in callbacks.
accelerator: auto
devices: 1
precision: auto  # bf16-mixed where the hardware has it, 16-mixed on older GPUs, else 32-true
max_epochs: ${budget.epochs}
