auth_sources = files(
  'acl.c',
  'acl_role.c',
  'auth_method.c',
  'binding_rule.c',
  'capability.c',
  'claims.c',
  'command.c',
  'name_template.c',
  'policy.c',
  'role.c',
  'rules.c',
  'token.c',
)
auth_needs = [model, openssl]
auth = declare_dependency(
  link_with: static_library('auth', auth_sources, dependencies: auth_needs),
  dependencies: auth_needs)
