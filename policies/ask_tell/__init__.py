"""The ask-and-tell interface: `Optimizer`, and `minimize`, which drives it."""
