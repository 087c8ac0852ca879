"""The files that `standpipe init` writes, and the prompts that configure them."""
