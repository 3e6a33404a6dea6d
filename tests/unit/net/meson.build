unit_tests += [
  ['net/test_link', mux],
]
