gateway_sources += files(
  'backend.c',
  'calls.c',
  'identify.c',
  'logs.c',
  'objects.c',
  'probe.c',
)
