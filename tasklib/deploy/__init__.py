"""One way for every deploy: look first, and then do only what was shown. Start reading at `pipeline.py`."""
