unit_tests += [
  ['mux/test_yamux', mux],
]
