"""Leads from the cause of a failure to a hint, and to commands that get past it."""
