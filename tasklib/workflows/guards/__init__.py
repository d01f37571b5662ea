"""Checks that keep a run off the wrong cluster. They stop a task that writes, and warn one that reads."""
