import sys

from bai_min.shortcuts import causal

sys.modules[__name__] = causal
