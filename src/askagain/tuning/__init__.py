"""The `tune` command, which finds the cheapest launch settings under which a server repeats."""
