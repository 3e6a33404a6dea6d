"""One real server under many simulated nodes and callers."""
