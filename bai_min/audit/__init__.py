"""What shortcuts a data set has, and whether a model takes them. See docs/audit.md."""
