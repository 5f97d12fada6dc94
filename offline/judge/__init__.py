"""Measuring, calibrating and training judges."""
