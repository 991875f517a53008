"""`make bench`. The method and the current figures are in docs/performance.md."""
