import sys

from bai_min.run import results

sys.modules[__name__] = results
