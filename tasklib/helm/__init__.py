"""What we know of Helm's records, hooks and manifests."""
