"""Additive roots: their pilot, their prior and their samplers. The formulas that describe them are in `zoo`."""
