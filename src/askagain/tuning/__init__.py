"""`tune`: start a server, and find the cheapest settings under which it repeats."""
