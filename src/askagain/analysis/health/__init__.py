"""Signs that a server is broken, which show in single responses and so need no extra request.

Every command looks for these. A diagnosis also provokes them, in `diagnosis/checks/`. A false
accusation costs more than a miss, so each function here leaves out whatever has an innocent cause.
"""
