unit_tests += [
  ['base/test_base', base],
  ['base/test_hcl', base],
]
