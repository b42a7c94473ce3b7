"""The built-in objectives, one module for each problem family."""
