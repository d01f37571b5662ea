"""`init`, `doctor` and `onboard`."""
