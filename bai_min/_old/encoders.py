import sys

from bai_min.run import encoders

sys.modules[__name__] = encoders
