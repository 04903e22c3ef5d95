"""dlib's 5 and 68 landmarks, and their fit to profiles."""
