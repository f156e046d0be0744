"""Every place where we reach into Nerfstudio for want of a hook. Each file gives its reason."""
