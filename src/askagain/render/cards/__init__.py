"""The card: one picture of a result, made to be posted. It holds no URL and no prompt."""
