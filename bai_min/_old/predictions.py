import sys

from bai_min.reader import predictions

sys.modules[__name__] = predictions
