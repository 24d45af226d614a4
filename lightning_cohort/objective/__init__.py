"""Advantages, packing, log-probs and the loss: functions on records and tensors."""
