gateway_sources += files(
  'backend.c',
  'calls.c',
  'homes.c',
  'identify.c',
  'launch.c',
  'logs.c',
  'objects.c',
  'plain.c',
  'probe.c',
  'shim_link.c',
  'survey.c',
)
