"""Release 0.1 stored a diagnosis's arms and not its conclusions, and made other arms than today.

They are worked out here as such a file is opened. Nothing else knows of it.
"""
