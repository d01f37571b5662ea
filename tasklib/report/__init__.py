"""Terminal, JSON and Markdown views of results and progress events."""
