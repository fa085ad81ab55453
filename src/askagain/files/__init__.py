"""Reading and writing files as text, JSON records and tables, whatever they are for."""
