unit_tests += [
  ['gateway/test_leader', gateway],
]
