gateway_sources += files(
  'endpoint.c',
  'handler.c',
  'metrics.c',
)
