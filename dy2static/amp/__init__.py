"""Mixed precision: computing in float16 or bfloat16 where that is safe, and scaling the loss."""

from .decoration import decorate
from .grad_scaler import GradScaler
from .modes import auto_cast, is_bfloat16_supported, is_float16_supported

__all__ = ["GradScaler", "auto_cast", "decorate", "is_bfloat16_supported", "is_float16_supported"]
