"""Faces and expressions from photos and video, without torch."""
