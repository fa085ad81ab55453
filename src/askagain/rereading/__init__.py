"""The `reread` command, which tells whether a server would have given a saved answer."""
