"""Each client trains alone and uploads a scene file, and one field learns from pictures of those files."""
