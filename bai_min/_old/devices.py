import sys

from bai_min.run import devices

sys.modules[__name__] = devices
