"""From videos, photos and apps' exports to the images of a capture."""
