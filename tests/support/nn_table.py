"""Ways to apply the functions of `nn.functional`, in the format of `op_table`."""

from dy2static.nn import functional as F

from .op_table import Entry

IMAGE = (1, 2, 4, 5)
TABLE = [
    Entry("max_pool2d", lambda x: F.max_pool2d(x, 3, 2, 1), [IMAGE]),
    Entry("avg_pool2d", lambda x: F.avg_pool2d(x, 3, 2, 1), [IMAGE]),
    Entry("conv2d_transpose", lambda x, w: F.conv2d_transpose(x, w, None, 2, 1, 1), [(1, 2, 2, 3), (2, 1, 3, 3)]),
]
