"""The causes that are observed and not switched, one in each file. `registry.py` lists them."""
