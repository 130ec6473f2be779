import sys

from bai_min.output import tables

sys.modules[__name__] = tables
