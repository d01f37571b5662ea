"""What each task does, step by step. A workflow returns a Result, or raises an error that carries one."""
