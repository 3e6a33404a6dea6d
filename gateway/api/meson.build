gateway_sources += files(
  'arguments.c',
  'download.c',
  'guard.c',
  'http_api.c',
  'metrics.c',
  'passing.c',
  'proxies.c',
  'reply.c',
  'routes.c',
  'rpc_api.c',
  'status.c',
  'ui.c',
)
