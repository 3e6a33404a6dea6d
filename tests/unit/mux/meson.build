unit_tests += [
  ['mux/test_flight', mux],
  ['mux/test_yamux', mux],
]
