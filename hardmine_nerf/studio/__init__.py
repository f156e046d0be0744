"""The adapters to Nerfstudio. No other package of ours imports it."""

import warnings

# Torch deprecates these things that Nerfstudio does, and a user can change none. The first is done on import.
warnings.filterwarnings("ignore", r"`torch\.jit\.script` is deprecated")
warnings.filterwarnings("ignore", "Using a non-tuple sequence", module=r"nerfstudio\.")
warnings.filterwarnings("ignore", r"`torch\.cuda\.amp\.", module=r"nerfstudio\.")
