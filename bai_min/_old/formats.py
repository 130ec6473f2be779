import sys

from bai_min.reader import formats

sys.modules[__name__] = formats
