"""A capture as Nerfstudio's datasets and cameras, whichever parser read it."""
