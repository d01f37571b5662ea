"""Judges an object together with those around it, and finds out why it is not ready."""
