"""From a formula and a frame to frozen terms, and from those to columns."""
