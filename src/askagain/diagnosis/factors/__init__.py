"""The causes that can be turned on and off, one in each file. `registry.py` lists them."""
