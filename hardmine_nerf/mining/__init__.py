"""Which rays are drawn, and which of their samples are backpropagated."""
