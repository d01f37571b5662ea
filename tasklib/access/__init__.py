"""Who we are to a cluster. Nothing is imported here: the credential callback pays for every import."""
