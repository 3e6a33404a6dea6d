gateway_sources += files(
  'exec.c',
  'forward.c',
  'identify.c',
  'logs.c',
  'methods.c',
  'objects.c',
  'probe.c',
  'query.c',
  'recheck.c',
  'resolve.c',
)
