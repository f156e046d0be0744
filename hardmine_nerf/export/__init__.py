"""A trained scene as a file, a web page, a video or a mesh. It needs neither Nerfstudio nor the photos."""
