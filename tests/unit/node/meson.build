unit_tests += [
  ['node/test_csi_request', node],
  ['node/test_process_source', node],
  ['node/test_schema', node],
  ['node/test_tasks', node],
  ['node/test_volumes', node],
]
