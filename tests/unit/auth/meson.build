unit_tests += [
  ['auth/test_acl', auth],
  ['auth/test_bindings', auth],
  ['auth/test_jwt', auth],
  ['auth/test_role', auth],
  ['auth/test_token', auth],
]
