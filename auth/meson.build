auth_sources = files(
  'acl.c',
  'capability.c',
  'command.c',
  'policy.c',
  'role.c',
  'rules.c',
  'token.c',
)
auth_needs = [model, openssl]
auth = declare_dependency(
  link_with: static_library('auth', auth_sources, dependencies: auth_needs),
  dependencies: auth_needs)
