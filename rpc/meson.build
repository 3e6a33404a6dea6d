rpc_sources = files(
  'call.c',
  'pack.c',
  'peer.c',
  'pool.c',
  'serve.c',
  'wire.c',
)
rpc_needs = [mux, msgpack]
rpc = declare_dependency(
  link_with: static_library('rpc', rpc_sources, dependencies: rpc_needs),
  dependencies: rpc_needs)
