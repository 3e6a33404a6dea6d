gateway_sources += files(
  'announcer.c',
  'endpoints.c',
  'rights.c',
  'sweeper.c',
)
