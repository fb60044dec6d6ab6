"""Stands for `dygraph_to_static_utils`, which repeats each test in every mode of Paddle's converter.

Here a test runs once, with `full_graph=True` as the default, so that a refusal fails it. Only a test that is marked as
being for Paddle's other converter, which may fall back to Python, has `full_graph=False`.
"""

import contextlib
import enum
import unittest

import paddle

Dy2StTestBase = unittest.TestCase
ToStaticMode = enum.Flag("ToStaticMode", "AST SOT SOT_MGS10")
IrMode = enum.Flag("IrMode", "LEGACY_IR PT PIR")
_conversion = [True]


def test_sot_only(test):
    test.may_fall_back = True
    return test


def disable_test_case(_):
    return lambda test: test


def __getattr__(name):
    """The other decorators choose among modes that no longer exist."""
    if name.startswith(("test_", "to_")):
        return lambda test: test
    raise AttributeError(name)


@contextlib.contextmanager
def enable_to_static_guard(is_on):
    _conversion.append(is_on)
    paddle.jit.enable_to_static(is_on)
    try:
        yield
    finally:
        _conversion.pop()
        paddle.jit.enable_to_static(_conversion[-1])


@contextlib.contextmanager
def static_guard():
    paddle.enable_static()
    try:
        yield
    finally:
        paddle.disable_static()


def exe_sequential_run_guard(_):
    return contextlib.nullcontext()
