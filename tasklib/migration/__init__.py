"""Edits the stack file and state of a deployed stack, so that it uses the portable kubeconfig value."""
