gateway_sources += files(
  'call.c',
  'endpoint.c',
  'metrics.c',
)
