"""What the HTML page shows beyond the report's figures."""
