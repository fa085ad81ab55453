"""The sentences, tables and plots that the summaries of several features share."""
