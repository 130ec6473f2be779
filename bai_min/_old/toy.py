import sys

from bai_min.shortcuts import toy

sys.modules[__name__] = toy
