"""What to send next, one module for each experiment. They do no I/O."""
