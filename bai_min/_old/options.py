import sys

from bai_min.run import options

sys.modules[__name__] = options
