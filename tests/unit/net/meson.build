unit_tests += [
  ['net/test_link', cli],
]
