"""The adapters to Nerfstudio. No other package of ours imports it."""
