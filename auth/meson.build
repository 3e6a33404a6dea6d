auth_sources = files(
  'acl.c',
  'acl_role.c',
  'auth_method.c',
  'binding_rule.c',
  'capability.c',
  'claims.c',
  'command.c',
  'jwk.c',
  'name_template.c',
  'policy.c',
  'role.c',
  'rules.c',
  'token.c',
)
auth_needs = [model, openssl]
if has_agent
  auth_sources += files('jwt.c')
  # Only its headers: jwt.c loads it, so that no other command pays for that.
  auth_needs += dependency('cjose').partial_dependency(compile_args: true)
endif
auth = declare_dependency(
  link_with: static_library('auth', auth_sources, dependencies: auth_needs),
  dependencies: auth_needs)
