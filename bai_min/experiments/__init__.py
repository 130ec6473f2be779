"""The paper's tables and figures, and ours. docs/methods.md lists them.

rows.py      what each experiment compares
running.py   runs a row with one seed, unless its result is stored
report.py    the results as a table and a picture
paper.py     the paper's own figures
"""
