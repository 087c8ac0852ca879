"""The `demo` command, with its local servers and flow runs."""
