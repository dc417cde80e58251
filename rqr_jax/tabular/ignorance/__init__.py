"""Allowances for what a fit cannot know about a row: an unknown value, one beyond the fitted range, or a later time."""
