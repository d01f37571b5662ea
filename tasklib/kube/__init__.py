"""The Kubernetes API as raw JSON: requests, discovery and watches."""
