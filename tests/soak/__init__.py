"""A mixed load on two regions under faults: ./dev soak."""
