"""Training examples for the mask classifier: real and synthetic masks, and bare faces behind other objects."""
