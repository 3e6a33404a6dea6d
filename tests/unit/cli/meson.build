unit_tests += [
  ['cli/test_settings', cli],
]
