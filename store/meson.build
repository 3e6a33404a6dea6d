store_sources = files(
  'query.c',
  'reconciler.c',
  'refresh.c',
  'snapshot.c',
  'sqlite.c',
  'sqlite_file.c',
  'store.c',
  'table.c',
  'tables.c',
  'txn.c',
  'view.c',
)
store_needs = [auth, rpc, sqlite]
store = declare_dependency(
  link_with: static_library('store', store_sources, dependencies: store_needs),
  dependencies: store_needs)
