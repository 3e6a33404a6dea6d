unit_tests += [
  ['store/test_store', store],
  ['store/test_sqlite', store],
  ['store/test_reconciler', store],
  ['store/test_view', store],
  ['store/test_view_lag', store],
]
