"""The paper's tables and figures, and ours: many runs that share their common stages."""
