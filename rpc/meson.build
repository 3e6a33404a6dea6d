rpc_sources = files(
  'call.c',
  'grpc/client.c',
  'grpc/connection.c',
  'grpc/message.c',
  'grpc/status.c',
  'grpc/stream.c',
  'pack.c',
  'peer.c',
  'pool.c',
  'serve.c',
  'wire.c',
)
rpc_needs = [mux, msgpack, nghttp2, protobuf_c]
rpc = declare_dependency(
  link_with: static_library('rpc', rpc_sources, dependencies: rpc_needs),
  dependencies: rpc_needs)
