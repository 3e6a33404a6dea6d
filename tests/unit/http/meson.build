unit_tests += [
  ['http/test_message', http],
  ['http/test_proxy', http],
  ['http/test_websocket', http],
  ['http/test_server', cli],
]
