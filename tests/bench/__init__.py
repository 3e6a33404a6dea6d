"""Measures orch beside its peers. Run it with ./dev bench."""
