"""The papers' loss functions. Each takes float32 tensors, and none synchronizes the host with the device."""
