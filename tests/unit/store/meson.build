with_etcd = declare_dependency(
  dependencies: store,
  compile_args: '-DETCD_DRIVER="@0@"'.format(meson.current_source_dir() / 'etcd_driver.py'))

unit_tests += [
  ['store/test_store', with_etcd],
  ['store/test_etcd', with_etcd],
  ['store/test_sqlite', store],
  ['store/test_reconciler', store],
  ['store/test_view', store],
  ['store/test_view_lag', store],
]
