unit_tests += [
  ['hcl/test_hcl', hcl],
]
