"""Count the kernels and bytes of decoding on a GPU, on a machine that has none."""
