unit_tests += [
  ['gateway/test_dispatch', gateway],
  ['gateway/test_effect', gateway],
  ['gateway/test_keeper', gateway],
  ['gateway/test_leader', gateway],
  ['gateway/test_limiter', gateway],
  ['gateway/test_marks', gateway],
  ['gateway/test_recording', gateway],
  ['gateway/test_search', gateway],
  ['gateway/test_witness', gateway],
]

executable('print_endpoints', 'print_endpoints.c', dependencies: gateway)
