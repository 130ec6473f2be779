import sys

from bai_min.run import folder

sys.modules[__name__] = folder
