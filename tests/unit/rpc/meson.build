unit_tests += [
  ['rpc/test_grpc', declare_dependency(dependencies: store, sources: etcd_proto[1])],
  ['rpc/test_pack', rpc],
  ['rpc/test_peer', cli],
]
