rpc_sources = files(
  'call.c',
  'pack.c',
  'peer.c',
  'pool.c',
  'serve.c',
  'wire.c',
)
rpc_needs = [mux, msgpack]
if has_agent
  rpc_sources += files(
    'grpc/client.c',
    'grpc/connection.c',
    'grpc/message.c',
    'grpc/server.c',
    'grpc/status.c',
    'grpc/stream.c',
    'grpc/types.c',
  )
  subdir('grpc')
  rpc_sources += grpc_types_proto
  rpc_needs += [nghttp2, protobuf_c, declare_dependency(sources: grpc_types_proto[1])]
endif
rpc = declare_dependency(
  link_with: static_library('rpc', rpc_sources, dependencies: rpc_needs),
  dependencies: rpc_needs)
