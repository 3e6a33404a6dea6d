unit_tests += [
  ['gateway/test_leader', gateway],
  ['gateway/test_recording', gateway],
]
