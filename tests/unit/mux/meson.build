unit_tests += [
  ['mux/test_yamux', mux],
  ['mux/test_link', cli],
]
