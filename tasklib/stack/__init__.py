"""One stack's state, config, secrets and access. Each part has one job, and does nothing until asked."""
