import sys

from bai_min.shortcuts import overlap

sys.modules[__name__] = overlap
