"""Chips, slices and calibration."""
