"""Additive roots: a midpoint and a half-width that are sums of blocks, with thousands of groups if need be."""
