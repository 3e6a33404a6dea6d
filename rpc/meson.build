rpc_sources = files(
  'call.c',
  'grpc/client.c',
  'grpc/connection.c',
  'grpc/message.c',
  'grpc/server.c',
  'grpc/status.c',
  'grpc/stream.c',
  'grpc/types.c',
  'pack.c',
  'peer.c',
  'pool.c',
  'serve.c',
  'wire.c',
)
subdir('grpc')
rpc_needs = [mux, msgpack, nghttp2, protobuf_c]
rpc = declare_dependency(
  link_with: static_library('rpc', rpc_sources, grpc_types_proto, dependencies: rpc_needs),
  sources: grpc_types_proto[1],
  dependencies: rpc_needs)
