"""An audit: how often identical requests get different answers."""
