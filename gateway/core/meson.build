gateway_sources += files(
  'arguments.c',
  'call.c',
  'endpoint.c',
  'metrics.c',
)
