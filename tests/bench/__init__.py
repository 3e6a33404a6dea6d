"""Measures orch beside Nomad. Run it with ./dev bench."""
