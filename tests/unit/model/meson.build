unit_tests += [
  ['model/test_constraint', model],
  ['model/test_cron', model],
  ['model/test_filter', model],
  ['model/test_job', model],
  ['model/test_words', model],
]
