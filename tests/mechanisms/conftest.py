from support.mechanisms import prim_switches

__all__ = ["prim_switches"]
