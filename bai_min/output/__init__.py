"""What the user sees: messages, tables, plots, and files that are whole or absent."""
