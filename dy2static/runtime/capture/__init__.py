"""Tracing a whole function, again and again until its speculations hold."""
