import sys

from bai_min.commands import data

sys.modules[__name__] = data
