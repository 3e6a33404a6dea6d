unit_tests += [
  ['model/test_constraint', model],
  ['model/test_job', model],
]
