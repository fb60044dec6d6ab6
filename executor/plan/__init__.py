"""Strides, fusion groups, kernel schedules and buffers: what is decided before a device is."""
