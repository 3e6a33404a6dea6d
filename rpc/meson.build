rpc_sources = files(
)
rpc_needs = [mux, msgpack]
rpc = declare_dependency(
  link_with: static_library('rpc', rpc_sources, dependencies: rpc_needs),
  dependencies: rpc_needs)
