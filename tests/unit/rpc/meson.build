unit_tests += [
  ['rpc/test_pack', rpc],
  ['rpc/test_peer', cli],
]
