store_sources = files(
  'etcd/client.c',
  'etcd/engine.c',
  'etcd/feed.c',
  'etcd/lease.c',
  'etcd/writes.c',
  'query.c',
  'reconciler.c',
  'refresh.c',
  'snapshot.c',
  'sqlite.c',
  'sqlite_file.c',
  'store.c',
  'tables.c',
  'txn.c',
  'view.c',
)
subdir('etcd')
store_needs = [auth, rpc, sqlite]
store = declare_dependency(
  link_with: static_library('store', store_sources, etcd_proto, dependencies: store_needs),
  dependencies: store_needs)
