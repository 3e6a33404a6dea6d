cli_sources = files(
  'api.c',
  'command.c',
  'help.c',
  'output.c',
  'request.c',
)
cli_needs = [gateway, node]
cli = declare_dependency(
  link_with: static_library('cli', cli_sources, dependencies: cli_needs),
  dependencies: cli_needs)
