"""Talking to a server over HTTP: its address, the client, and finding out what it serves."""
