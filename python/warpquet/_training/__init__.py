"""Training: a loader's arguments, checkpoints and workers, and tensors and codes. None of this needs PyTorch."""
