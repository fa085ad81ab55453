"""The search of a diagnosis, written as generators that yield one step at a time."""
