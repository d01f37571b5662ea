"""The Pulumi CLI: its arguments, its process, its state and its config."""
