cli_sources = files(
  'acl/policy.c',
  'acl/token.c',
  'alloc_status.c',
  'api.c',
  'command.c',
  'help.c',
  'input.c',
  'job/follow.c',
  'job/run.c',
  'job/status.c',
  'job/stop.c',
  'namespace.c',
  'node_status.c',
  'output.c',
  'request.c',
  'tls/ca_create.c',
  'tls/cert_create.c',
  'tls/identity.c',
  'version.c',
)
cli_needs = [gateway, node]
cli = declare_dependency(
  link_with: static_library('cli', cli_sources, dependencies: cli_needs),
  dependencies: cli_needs)
