"""`reread`: whether a server would have given an answer that someone got."""
