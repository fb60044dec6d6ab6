"""PyTorch's front. It is imported only once the user has imported PyTorch."""

from . import front as front
