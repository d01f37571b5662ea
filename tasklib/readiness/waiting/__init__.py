"""Follows objects and checks over time, until they are ready or will not be."""
