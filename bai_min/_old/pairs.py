import sys

from bai_min import data

sys.modules[__name__] = data
