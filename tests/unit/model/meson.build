unit_tests += [
  ['model/test_job', model],
]
