"""The findings of a staged diagnosis, which is what format version 1 stores."""
