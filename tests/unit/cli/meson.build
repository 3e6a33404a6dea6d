unit_tests += [
  ['cli/test_settings', cli],
  ['cli/test_command', cli],
  ['cli/test_screen', cli],
]
