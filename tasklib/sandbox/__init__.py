"""The embedded cluster and its toolchain. To the rest of the package it is an ordinary kubeconfig."""

from tasklib.sandbox.folder import Sandbox
from tasklib.sandbox.lifecycle import is_running, locate, start, stop

__all__ = ["Sandbox", "is_running", "locate", "start", "stop"]
