"""The first release's module paths, such as `bai_min.plots`.

bai_min/__init__.py adds this folder to the package's search path. Each file here then puts
today's module in its own place, so the old path and the new one give the same object.
"""
