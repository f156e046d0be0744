"""All that reaches into Nerfstudio where it has no hook. Each module gives its reason."""
