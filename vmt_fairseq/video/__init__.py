"""Features from video and image files."""
