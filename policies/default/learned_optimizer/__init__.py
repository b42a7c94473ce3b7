"""A recurrent network that fits quadratic models and controls a damped Newton step.

The same code runs in NumPy for inference, and in PyTorch in `training/`. Its numeric constants belong to the
architecture for which `weights.npz` was trained. Shapes use B for episodes, K for quadratic models, n for
results, m for pending points and D for factors.
"""
