store_sources = files(
  'snapshot_check.c',
)
store_needs = [auth, rpc]
if has_agent
  store_sources += files(
    'etcd/client.c',
    'etcd/engine.c',
    'etcd/feed.c',
    'etcd/lease.c',
    'etcd/quota.c',
    'etcd/writes.c',
    'query.c',
    'reconciler.c',
    'refresh.c',
    'snapshot.c',
    'sqlite.c',
    'sqlite_file.c',
    'sqlite_library.c',
    'store.c',
    'tables.c',
    'txn.c',
    'view.c',
  )
  subdir('etcd')
  store_sources += etcd_proto
  store_needs += sqlite
endif
store = declare_dependency(
  link_with: static_library('store', store_sources, dependencies: store_needs),
  dependencies: store_needs)
